//! The table as text, for `*_config_print` and the manual.

use crate::table::{Setting, TABLE};
use crate::{Config, printable};

impl Config {
    /// Every setting's value as a `NAME=value` line, in the syntax of the configuration file.
    pub fn render(&self, with_help: bool) -> String {
        let render = |setting: &Setting| {
            let line = format!("{}={}\n", setting.name, file_value(self.text_of(setting, &|_| false)));
            if with_help { format!("# {}\n# Default: {}\n{line}\n", help(setting), default(setting)) } else { line }
        };
        TABLE.iter().map(render).collect()
    }
}

/// Every setting with its default and meaning, as a Markdown table.
pub fn markdown_table() -> String {
    let rows =
        TABLE.iter().map(|setting| format!("| `{}` | {} | {} |\n", setting.name, default(setting), help(setting)));
    format!("| Setting | Default | Meaning |\n|---|---|---|\n{}", rows.collect::<String>())
}

fn help(setting: &Setting) -> String {
    match setting.inherits {
        Some(short_name) => format!("{} Inherits `{short_name}`.", setting.help),
        None => setting.help.to_owned(),
    }
}

fn default(setting: &Setting) -> String {
    if setting.default.is_empty() { "empty".to_owned() } else { format!("`{}`", setting.default) }
}

/// Quotes a value in which the file's reader would otherwise see a comment or an opening quote.
fn file_value(text: &str) -> String {
    let text = printable(text);
    if !text.contains(char::is_whitespace) && !text.starts_with(['"', '\'']) {
        return text;
    }
    let quote = if text.contains('"') { '\'' } else { '"' };
    format!("{quote}{text}{quote}")
}
