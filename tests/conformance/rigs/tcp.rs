//! Ranks that are connected over loopback.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use allhands_matching::Share;
use allhands_schedule::Rank;
use allhands_tl::Network;
use allhands_tl::tcp::{Connector, Tcp};
use socket2::{Domain, Socket, Type};

const TINY_BUFFER: usize = 4096;
/// Several segments must fit in a window, or each waits for a delayed acknowledgement.
const TINY_SEGMENT: u32 = 536;

/// For each rank, the connections that it has yet to pick up.
type Backlogs = Arc<Mutex<Vec<Vec<(Rank, Socket)>>>>;

struct Loopback {
    rank: Rank,
    backlogs: Backlogs,
    has_tiny_buffers: bool,
}

pub fn networks(ranks: usize, share: Share, has_tiny_buffers: bool) -> Vec<Box<dyn Network>> {
    let backlogs: Backlogs = Arc::new(Mutex::new((0..ranks).map(|_| Vec::new()).collect()));
    let connector = |rank| Box::new(Loopback { rank, backlogs: backlogs.clone(), has_tiny_buffers });
    (0..ranks as Rank).map(|rank| Box::new(Tcp::new(rank, connector(rank), share).unwrap()) as _).collect()
}

impl Loopback {
    fn socket(&self) -> Socket {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        if self.has_tiny_buffers {
            socket.set_send_buffer_size(TINY_BUFFER).unwrap();
            socket.set_recv_buffer_size(TINY_BUFFER).unwrap();
            socket.set_tcp_mss(TINY_SEGMENT).unwrap();
        }
        socket
    }
}

impl Connector for Loopback {
    fn connect(&self, peer: Rank) {
        let listener = self.socket();
        listener.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
        listener.listen(1).unwrap();
        let near = self.socket();
        near.connect(&listener.local_addr().unwrap()).unwrap();
        let (far, _) = listener.accept().unwrap();
        for (owner, other, socket) in [(self.rank, peer, near), (peer, self.rank, far)] {
            socket.set_nonblocking(true).unwrap();
            socket.set_tcp_nodelay(true).unwrap();
            self.backlogs.lock().unwrap()[owner as usize].push((other, socket));
        }
    }

    fn next_connection(&self) -> Option<(Rank, Socket)> {
        self.backlogs.lock().unwrap()[self.rank as usize].pop()
    }
}
