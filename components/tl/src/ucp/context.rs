//! A UCX context of our own, which shares nothing with an MPI's but the library.

use std::ffi::{CStr, CString};
use std::path::Path;
use std::ptr::{null, null_mut};
use std::{fmt, io};

use super::ffi::*;
use super::library::{Library, OLDEST};

/// The beginnings of the names of UCX's transports.
const RDMA: [&str; 4] = ["rc_", "dc_", "ud_", "srd"];
const WITHIN_A_NODE: [&str; 10] = ["self", "sysv", "posix", "cma", "knem", "xpmem", "cuda", "gdr", "rocm", "ze_"];

/// Older versions use GPU memory only on a thread whose current CUDA context is that memory's.
const FINDS_CUDA_CONTEXTS: [u32; 3] = [1, 19, 0];

/// One of UCX's defaults that we change, unless the user has set it.
struct Override {
    /// Without the `UCX_` of its variable.
    name: &'static str,
    value: &'static CStr,
}

/// A keepalive would give an idle endpoint up during an outage that no call notices. The control plane watches the
/// peers that a call waits for.
const OVERRIDES: [Override; 4] = [
    Override { name: "KEEPALIVE_INTERVAL", value: c"inf" },
    Override { name: "TCP_KEEPIDLE", value: c"inf" },
    // A blocking connect over a cut link would hold the caller for minutes.
    Override { name: "TCP_CONN_NB", value: c"y" },
    // Room for 256 KiB of data, which would otherwise take five system calls on each side.
    Override { name: "TCP_RX_SEG_SIZE", value: c"264k" },
];

impl Override {
    /// What `ucp_config_modify` calls it, if it is to be applied.
    fn key(&self, version: [u32; 3], has_tcp: bool) -> Option<CString> {
        if std::env::var_os(format!("UCX_{}", self.name)).is_some() {
            return None;
        }
        let key = match self.name.strip_prefix("TCP_") {
            Some(_) if !has_tcp => return None,
            Some(without_prefix) if version < [1, 17, 0] => without_prefix,
            _ => self.name,
        };
        CString::new(key).ok()
    }
}

/// Whether the kernel has an RDMA device. It needs no UCX.
pub fn has_rdma_hardware() -> bool {
    std::fs::read_dir("/sys/class/infiniband").is_ok_and(|mut devices| devices.next().is_some())
}

/// Loads UCX, from `path` if one is given, and says what it finds or why it cannot be used.
pub fn probe(path: Option<&Path>) -> io::Result<Findings> {
    Context::open(path, 1).map(|context| context.findings.clone())
}

/// What UCX offers on this host, within the limits of the `UCX_*` variables.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    /// Major, minor and release.
    pub version: [u32; 3],
    /// The ways to other nodes, as transport and device: `rc_mlx5/mlx5_0:1`.
    pub devices: Vec<String>,
    /// Whether its CUDA support is loaded.
    pub has_cuda: bool,
}

impl Findings {
    /// Whether it can send from GPU memory and receive into it, on any thread.
    pub fn reaches_device_memory(&self) -> bool {
        self.has_cuda && self.version >= FINDS_CUDA_CONTEXTS
    }

    /// Whether any of the devices does RDMA.
    pub fn has_rdma(&self) -> bool {
        self.devices.iter().any(|device| RDMA.iter().any(|name| device.starts_with(name)))
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, release] = self.version;
        let devices = self.devices.join(" ");
        write!(f, "UCX {major}.{minor}.{release} with {devices}{}", if self.has_rdma() { "" } else { ", no RDMA" })
    }
}

pub(super) struct Context {
    pub library: Library,
    pub handle: ucp_context_h,
    pub findings: Findings,
}

impl Context {
    pub fn open(path: Option<&Path>, ranks: usize) -> io::Result<Self> {
        let context = Self::start(Library::load(path)?, ranks, true)?;
        if context.findings.devices.iter().any(|device| device.starts_with("tcp/")) {
            return Ok(context);
        }
        // A worker would warn of the TCP settings that nothing uses.
        Self::start(Library::load(path)?, ranks, false)
    }

    fn start(library: Library, ranks: usize, has_tcp: bool) -> io::Result<Self> {
        let params = ucp_params_t {
            field_mask: UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS,
            features: UCP_FEATURE_AM,
            estimated_num_eps: ranks,
            ..Default::default()
        };
        let call = &library.call;
        let mut config = null_mut();
        let mut handle = null_mut();
        // SAFETY: all pointers are valid, or null where UCX allows it, and the configuration is used only while it
        // exists.
        unsafe {
            library.check("read its settings", (call.ucp_config_read)(null(), null(), &mut config))?;
            for setting in &OVERRIDES {
                if let Some(key) = setting.key(library.version, has_tcp) {
                    (call.ucp_config_modify)(config, key.as_ptr(), setting.value.as_ptr());
                }
            }
            let status = (call.ucp_init_version)(OLDEST[0], OLDEST[1], &params, config, &mut handle);
            (call.ucp_config_release)(config);
            library.check("start", status)?;
        }
        let mut context =
            Self { findings: Findings { version: library.version, ..Findings::default() }, library, handle };
        context.findings.devices = network_devices(&context.describe()?);
        if context.findings.devices.is_empty() {
            return Err(io::Error::other("UCX has no network device; see UCX_TLS and UCX_NET_DEVICES"));
        }
        context.findings.has_cuda = context.has_cuda();
        Ok(context)
    }

    fn has_cuda(&self) -> bool {
        let mut answer = ucp_context_attr_t { field_mask: UCP_ATTR_FIELD_MEMORY_TYPES, ..Default::default() };
        // SAFETY: the context is open, and UCX writes only the field that is asked for.
        let status = unsafe { (self.library.call.ucp_context_query)(self.handle, &mut answer) };
        status == UCS_OK && answer.memory_types & 1 << UCS_MEMORY_TYPE_CUDA != 0
    }

    /// Only this text tells which devices a context has.
    fn describe(&self) -> io::Result<String> {
        let mut text = null_mut();
        let mut len = 0;
        // SAFETY: the stream is used only while open. Closing it leaves a C string or null in `text`, ours to free.
        unsafe {
            let stream = libc::open_memstream(&mut text, &mut len);
            if stream.is_null() {
                return Err(io::Error::last_os_error());
            }
            (self.library.call.ucp_context_print_info)(self.handle, stream.cast());
            libc::fclose(stream);
            let description = (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned());
            libc::free(text.cast());
            description.ok_or(io::ErrorKind::OutOfMemory.into())
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: a worker owns its context, so none is left.
        unsafe { (self.library.call.ucp_cleanup)(self.handle) }
    }
}

fn network_devices(description: &str) -> Vec<String> {
    let resources = description.lines().filter(|line| line.split_whitespace().nth(1) == Some("resource"));
    let devices = resources.filter_map(|line| line.split_whitespace().last());
    devices.filter(|device| !WITHIN_A_NODE.iter().any(|name| device.starts_with(name))).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn findings(devices: &[&str]) -> String {
        let lines = devices.iter().map(|device| format!("#      resource 0  :  md 0  dev 0  flags -- {device}\n"));
        let description =
            lines.fold("#            md 1  :  component 1  mlx5_0\n".to_owned(), |text, line| text + &line);
        Findings { version: [1, 13, 1], devices: network_devices(&description), ..Findings::default() }.to_string()
    }

    #[test]
    fn rdma_is_told_from_tcp_and_shared_memory() {
        assert_eq!(findings(&["self/memory", "tcp/ib0", "posix/memory"]), "UCX 1.13.1 with tcp/ib0, no RDMA");
        assert_eq!(findings(&["cuda_ipc/cuda", "rc_verbs/mlx5_0:1"]), "UCX 1.13.1 with rc_verbs/mlx5_0:1");
    }
}
