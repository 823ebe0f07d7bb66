//! The settings, through their public interface.

mod file;
mod fuzz;
mod layers;
mod manual;
mod values;

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, process};

use allhands_settings::{Config, Error, Settings};

fn config(vars: &[(&str, &str)]) -> Result<Config, Error> {
    Config::from_vars(vars.iter().copied(), Some("OMPI"), None)
}

fn settings(vars: &[(&str, &str)]) -> Settings {
    config(vars).unwrap().settings()
}

/// A directory with a `ucc.conf` in it, removed on drop.
struct Home(PathBuf);

impl Home {
    fn with(content: impl AsRef<[u8]>) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("settings-{}-{}", process::id(), NEXT.fetch_add(1, Ordering::Relaxed));
        let home = Self(PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name));
        fs::create_dir_all(&home.0).unwrap();
        fs::write(home.file(), content).unwrap();
        home
    }

    fn file(&self) -> PathBuf {
        self.0.join("ucc.conf")
    }

    fn config(&self, vars: &[(&str, &str)]) -> Result<Config, Error> {
        config(&[vars, &[("HOME", self.0.to_str().unwrap())]].concat())
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
