//! `ucc.conf`.

use allhands_schedule::Collective;
use allhands_settings::{Config, Error, Level, TeamFacts};

use crate::{Home, config};

const CLEAN: &str = "UCC_LOG_LEVEL=info\nUCC_TL_UCP_TUNE=allreduce:0-4k:@0#bcast:inf\n";

#[test]
fn an_untidy_file_reads_like_a_clean_one() {
    let clean = Home::with(CLEAN).config(&[]).unwrap().settings();
    assert_eq!((clean.log_level, clean.tuning.ucp_rules.len()), (Level::Info, 2));
    for untidy in [
        CLEAN.replace('\n', "\r\n").into_bytes(),
        CLEAN.replace('\n', "\r").into(),
        format!("\u{feff}{}", CLEAN.trim_end()).into(),
        CLEAN.replace('=', " =\t").replace('\n', "\u{a0}\n\n  ").into(),
        CLEAN.replace('=', "=\"").replace('\n', "\" # why\n").into(),
        CLEAN.replace('=', "= '").replace('\n', "'\n").into(),
        CLEAN.replace('\n', " # note: it's 4\n; x=y\n").into(),
        CLEAN.replace("UCC", "export OMPI_UCC").into(),
        CLEAN.to_lowercase().into(),
        [b"# caf\xe9\nTORCH_UCC_CLS=hier\n", CLEAN.as_bytes()].concat(),
    ] {
        let mut config = Home::with(&untidy).config(&[]).unwrap();
        assert_eq!(config.settings(), clean, "{}", untidy.escape_ascii());
        assert_eq!(config.take_notes(), []);
    }
}

#[test]
fn errors_name_the_line_and_the_token() {
    for (line, token) in [
        ("UCC_LOG_LEVEL=loud", "'loud'"),
        ("UCC_LOG_LEVEL info", "NAME=value"),
        ("UCC_LOG_FILE=\"log", "ends with \""),
        ("[ppn=2", "ends with ]"),
        ("[nodes=2]", "nnodes="),
        ("[ppn=4-2]", "'4-2'"),
        ("UCC_TUNE=bcast:0 #allreduce:0", "no space before a #"),
    ] {
        let message = Home::with(format!("# first\r\n\r\n{line}")).config(&[]).unwrap_err().to_string();
        assert!(message.contains("ucc.conf:3") && message.contains(token), "{message}");
    }
}

#[test]
fn likely_mistakes_draw_warnings() {
    let notes = Home::with("LOG_LEVEL=info\n[model=skylark]").config(&[]).unwrap().take_notes();
    let [name, model] = &notes[..] else { panic!("{notes:?}") };
    assert!(name.text.contains("ucc.conf:1") && name.text.ends_with("UCC_LOG_LEVEL"), "{name:?}");
    assert!(model.text.contains("ucc.conf:2") && model.text.contains("skylake"), "{model:?}");
}

#[test]
fn the_variable_or_the_argument_picks_the_file() {
    let home = Home::with("UCC_LOG_LEVEL=info");
    let other = Home::with("UCC_LOG_LEVEL=debug");
    let level = |choice| home.config(&[("UCC_CONFIG_FILE", choice)]).unwrap().settings().log_level;
    let other_file = other.file();
    assert_eq!(
        [level("auto"), level(""), level(other_file.to_str().unwrap())],
        [Level::Info, Level::Warn, Level::Debug]
    );

    let given = Config::from_vars([("UCC_CONFIG_FILE", home.file())], None, Some(&other_file)).unwrap();
    assert_eq!(given.settings().log_level, Level::Debug);
    assert!(config(&[("HOME", "/nonexistent")]).is_ok());
}

#[test]
fn what_is_not_a_text_file_is_refused() {
    for path in ["/", "/dev/zero"] {
        let error = config(&[("UCC_CONFIG_FILE", path)]).unwrap_err();
        assert!(matches!(error, Error::Io { .. }) && error.to_string().contains(path), "{error}");
    }
    let utf16: Vec<u8> = CLEAN.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(Home::with(utf16).config(&[]).unwrap_err().to_string().contains("UTF-16"));
}

#[test]
fn a_missing_file_is_a_warning_unless_the_program_names_it() {
    const MISSING: &str = "/nonexistent/ucc.conf";
    let notes = config(&[("UCC_CONFIG_FILE", MISSING)]).unwrap().take_notes();
    assert!(matches!(&notes[..], [note] if note.text.contains(MISSING)), "{notes:?}");
    let named = allhands_settings::Config::from_vars([("", ""); 0], None, Some(MISSING.as_ref()));
    assert!(matches!(named, Err(Error::Io { .. })));
}

#[test]
fn sections_apply_to_matching_teams_and_yield_to_the_environment() {
    const RADIX: &str = "UCC_TL_UCP_BCAST_KN_RADIX";
    let home = Home::with(format!(
        "{RADIX}=2\n[team_size=4-8 nnodes = 2]\n{RADIX}=3\n[ppn=4 sock=2]\n{RADIX}=4\n[vendor=intel model=rome]\n{RADIX}=5"
    ));
    let radix = |vars: &[_], team_size, ppn, nodes, sockets| {
        let settings = home.config(vars).unwrap().settings_for(&TeamFacts { team_size, ppn, nodes, sockets });
        settings.tuning.radix[Collective::Bcast as usize]
    };
    assert_eq!(radix(&[], 10, 5, 2, 1), Some(2));
    assert_eq!(radix(&[], 8, 4, 2, 1), Some(3));
    assert_eq!(radix(&[], 8, 4, 2, 2), Some(4));
    assert_eq!(radix(&[(RADIX, "9")], 8, 4, 2, 2), Some(9));

    let config = home.config(&[]).unwrap();
    assert!(config.has_sections() && !Config::default().has_sections());
    assert_eq!(config.settings().tuning.radix[Collective::Bcast as usize], Some(2));
}
