//! This machine's CPU, under the names that UCC's files use.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::OnceLock;

pub(crate) const VENDORS: [&str; 7] = ["intel", "amd", "zhaoxin", "arm", "fujitsu", "nvidia", "ppc"];

/// Name, vendor, CPUID family and CPUID models.
const X86_MODELS: &[(&str, &str, u32, &[u32])] = &[
    ("nehalem", "intel", 6, &[0x1a, 0x1e, 0x1f, 0x2e]),
    ("westmere", "intel", 6, &[0x25, 0x2c, 0x2f]),
    ("sandybridge", "intel", 6, &[0x2a, 0x2d]),
    ("ivybridge", "intel", 6, &[0x3a, 0x3e]),
    ("haswell", "intel", 6, &[0x3c, 0x3f, 0x45, 0x46]),
    ("broadwell", "intel", 6, &[0x3d, 0x47, 0x4f, 0x56]),
    ("skylake", "intel", 6, &[0x4e, 0x55, 0x5e]),
    ("naples", "amd", 0x17, &[0x01, 0x29]),
    ("rome", "amd", 0x17, &[0x31]),
    ("milan", "amd", 0x19, &[0x00, 0x01]),
    ("genoa", "amd", 0x19, &[0x11]),
    ("zhangjiang", "zhaoxin", 6, &[0x0f]),
    ("wudaokou", "zhaoxin", 7, &[0x1b]),
    ("lujiazui", "zhaoxin", 7, &[0x3b]),
];

pub(crate) fn model_names() -> impl Iterator<Item = &'static str> + Clone {
    X86_MODELS.iter().map(|&(name, ..)| name).chain(["aarch64", "grace"])
}

#[derive(Debug, PartialEq)]
pub(crate) struct Cpu {
    pub vendor: Option<&'static str>,
    pub model: Option<&'static str>,
}

impl Cpu {
    pub(crate) fn here() -> &'static Self {
        static HERE: OnceLock<Cpu> = OnceLock::new();
        HERE.get_or_init(|| Self::from_cpuinfo(&first_cpuinfo_block().unwrap_or_default()))
    }

    fn from_cpuinfo(text: &str) -> Self {
        let field = |key: &str| {
            text.lines()
                .filter_map(|line| line.split_once(':'))
                .find(|pair| pair.0.trim() == key)
                .map(|pair| pair.1.trim())
        };
        let x86 = |vendor| Self::x86(vendor, field("cpu family"), field("model"));
        let arm = |vendor, model| Self { vendor: Some(vendor), model: Some(model) };
        match field("vendor_id").or(field("CPU implementer")) {
            Some("GenuineIntel") => x86("intel"),
            Some("AuthenticAMD") => x86("amd"),
            Some("CentaurHauls" | "Shanghai") => x86("zhaoxin"),
            // Grace reports itself as Arm's Neoverse V2.
            Some("0x41") if field("CPU part") == Some("0xd4f") => arm("nvidia", "grace"),
            Some("0x46") => arm("fujitsu", "aarch64"),
            _ if field("CPU implementer").is_some() => arm("arm", "aarch64"),
            _ => Self { vendor: cfg!(target_arch = "powerpc64").then_some("ppc"), model: None },
        }
    }

    fn x86(vendor: &'static str, family: Option<&str>, model: Option<&str>) -> Self {
        let [family, model] = [family, model].map(|text| text.and_then(|text| text.parse().ok()));
        let known = X86_MODELS.iter().find(|&&(_, its_vendor, its_family, its_models)| {
            its_vendor == vendor && Some(its_family) == family && model.is_some_and(|model| its_models.contains(&model))
        });
        Self { vendor: Some(vendor), model: known.map(|&(name, ..)| name) }
    }
}

/// Only the first processor's lines: the whole file is slow to produce on a large machine.
fn first_cpuinfo_block() -> Option<String> {
    let lines = BufReader::new(File::open("/proc/cpuinfo").ok()?).lines().map_while(Result::ok);
    Some(lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n"))
}

#[cfg(test)]
mod tests {
    use super::Cpu;

    #[test]
    fn cpus_get_uccs_names() {
        for (cpuinfo, vendor, model) in [
            ("vendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel name\t: Xeon\nmodel\t\t: 85", "intel", Some("skylake")),
            ("vendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: 143", "intel", None),
            ("vendor_id\t: AuthenticAMD\ncpu family\t: 23\nmodel\t\t: 49", "amd", Some("rome")),
            ("CPU implementer\t: 0x41\nCPU part\t: 0xd4f", "nvidia", Some("grace")),
            ("CPU implementer\t: 0x41\nCPU part\t: 0xd0c", "arm", Some("aarch64")),
        ] {
            assert_eq!(Cpu::from_cpuinfo(cpuinfo), Cpu { vendor: Some(vendor), model });
        }
    }
}
