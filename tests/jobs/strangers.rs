//! Callers that do not belong to the job neither stop it nor get in. They call only our own job's ports, on loopback.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use allhands_core::Collective::Allreduce;

use crate::harness::{TIME_LIMIT, job};
use crate::reference::Case;

/// The TCP ports on which this very process listens.
fn own_ports() -> Vec<u16> {
    let links =
        std::fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| std::fs::read_link(entry.ok()?.path()).ok());
    let own: Vec<_> = links.map(|link| link.to_string_lossy().into_owned()).collect();
    let table = std::fs::read_to_string("/proc/self/net/tcp").unwrap();
    let rows = table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
    let listening = rows.filter(|row| row[3] == "0A" && own.contains(&format!("socket:[{}]", row[9])));
    let mut ports: Vec<_> =
        listening.map(|row| u16::from_str_radix(row[1].split_once(':').unwrap().1, 16).unwrap()).collect();
    ports.dedup();
    ports
}

/// Sends these bytes, and gives all that comes back before the connection is dropped.
pub fn reply_to(port: u16, bytes: &[u8]) -> Vec<u8> {
    let (mut stream, mut reply) = (TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap(), Vec::new());
    stream.set_read_timeout(Some(TIME_LIMIT / 4)).unwrap();
    let _ = stream.write_all(bytes);
    let ending = stream.read_to_end(&mut reply);
    assert!(!ending.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock), "a stranger was kept on");
    reply
}

pub fn garbage(len: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(len as u64);
    (0..len).map(|_| random.u8(..)).collect()
}

/// More connections than the job keeps, on which nothing or too little is said.
pub fn silent_crowd(port: u16) -> Vec<TcpStream> {
    let connect = |index: usize| {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
        stream.write_all(&b"allhand2"[..index % 8]).unwrap();
        stream
    };
    (0..150).map(connect).collect()
}

#[test]
fn garbage_silence_and_a_wrong_secret_do_not_disturb_a_job() {
    job(|context| {
        let [port] = own_ports()[..] else { panic!("a rank listens on one port") };
        // The job's own connections are made only now, among the strangers'.
        let _crowd = silent_crowd(port);
        std::thread::sleep(Duration::from_millis(50));
        for round in 0..5u8 {
            let wrong_secret = [&b"allhand2"[..], &[round; 16], &[0, 0, 0, 0, round, 0, 0, 0]].concat();
            assert_eq!(reply_to(port, &wrong_secret), []);
            assert_eq!(reply_to(port, &garbage(32 << (3 * round))), []);
            Case::new(Allreduce, 50_000).on(&context.world()).run(round.into())?;
        }
        Ok(())
    })
    .on("1+1+1")
    .pass();
}

#[test]
fn a_job_on_one_node_listens_on_no_port() {
    job(|context| {
        assert_eq!(own_ports(), []);
        context.world().barrier()
    })
    .on("3")
    .pass();
}
