//! Gathers what each node of a step gives, and hands all of it to each, over TCP along a tree.
//!
//! Nothing listens before the first fence, or after all have connected. A node's port follows from
//! the step's secret, so nobody has to be told it. Both ends prove that they have the secret.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ebbtide_protocol::exchange_tree::{children_of, parent_of};
use ebbtide_protocol::messages::Launch;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use ring::hmac;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, timeout};

/// Below those that Linux gives to outgoing connections.
const PORTS: std::ops::Range<u16> = 20_000..32_000;
/// A node listens on the first of so many ports that is free.
const CANDIDATES: u8 = 4;
const GREETING: Duration = Duration::from_secs(5);
/// How much later than this node the one above it may reach its first fence.
const PATIENCE: Duration = Duration::from_secs(600);
const MOST_BYTES: u64 = 1 << 30;

pub(super) struct Tree {
    key: hmac::Key,
    part: usize,
    child_count: usize,
    own_address: String,
    /// Its name, its position and its address.
    parent: Option<(String, usize, String)>,
    links: Option<Links>,
}

struct Links {
    parent: Option<TcpStream>,
    children: Vec<TcpStream>,
}

impl Tree {
    pub(super) fn new(launch: &Launch, secret: &[u8]) -> Tree {
        let part = launch.part as usize;
        let parts = &launch.step().parts;
        Tree {
            key: hmac::Key::new(hmac::HMAC_SHA256, secret),
            part,
            child_count: children_of(part)
                .filter(|&child| child < parts.len())
                .count(),
            own_address: launch.own_address.clone(),
            parent: parent_of(part)
                .map(|own| (parts[own].node.clone(), own, launch.parent_address.clone())),
            links: None,
        }
    }

    /// Returns what all have given, one after another.
    pub(super) async fn gather(&mut self, mut data: Vec<u8>) -> Result<Vec<u8>> {
        let links = match &mut self.links {
            Some(links) => links,
            None => {
                let (parent, children) =
                    tokio::try_join!(self.reach_parent(), self.await_children())?;
                self.links.insert(Links { parent, children })
            }
        };
        let exchange = async {
            for child in &mut links.children {
                data.extend(receive(child).await?);
            }
            if let Some(parent) = &mut links.parent {
                send(parent, &data).await?;
                data = receive(parent).await?;
            }
            for child in &mut links.children {
                send(child, &data).await?;
            }
            anyhow::Ok(data)
        };
        exchange.await.context("another node has left it")
    }

    fn ports_of(&self, part: usize) -> impl Iterator<Item = u16> {
        (0..CANDIDATES).map(move |candidate| {
            let tag = hmac::sign(&self.key, format!("port {part} {candidate}").as_bytes());
            let number = u16::from_le_bytes([tag.as_ref()[0], tag.as_ref()[1]]);
            PORTS.start + number % PORTS.len() as u16
        })
    }

    async fn await_children(&self) -> Result<Vec<TcpStream>> {
        let mut children = Vec::new();
        if self.child_count == 0 {
            return Ok(children);
        }
        let address: IpAddr = self
            .own_address
            .parse()
            .context("its address is not known")?;
        let candidates: Vec<_> = self
            .ports_of(self.part)
            .map(|port| SocketAddr::new(address, port))
            .collect();
        let listener = TcpListener::bind(&*candidates)
            .await
            .with_context(|| format!("cannot listen on {address}"))?;
        let port = listener.local_addr()?.port();
        let mut greetings = FuturesUnordered::new();
        while children.len() < self.child_count {
            tokio::select! {
                accepted = listener.accept() => greetings.push(timeout(GREETING, self.greet(accepted?.0, port))),
                Some(greeted) = greetings.next() => children.extend(greeted.ok().and_then(Result::ok)),
            }
        }
        Ok(children)
    }

    async fn reach_parent(&self) -> Result<Option<TcpStream>> {
        let Some((name, part, address)) = &self.parent else {
            return Ok(None);
        };
        let address: IpAddr = address
            .parse()
            .with_context(|| format!("the address of {name} is not known"))?;
        let begun = Instant::now();
        while begun.elapsed() < PATIENCE {
            for port in self.ports_of(*part) {
                let attempt = timeout(
                    GREETING,
                    self.answer_greeting(SocketAddr::new(address, port)),
                );
                if let Ok(Ok(parent)) = attempt.await {
                    return Ok(Some(parent));
                }
            }
            sleep((begun.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_secs(1)))
                .await;
        }
        anyhow::bail!(
            "{name} has not answered at {address} for ten minutes; its ports {PORTS:?} must be open to the other nodes"
        )
    }

    /// The listener speaks first, so that nothing is sent to a stranger on one of its ports.
    async fn greet(&self, mut child: TcpStream, port: u16) -> Result<TcpStream> {
        child.set_nodelay(true)?;
        let challenge: [u8; 32] = ebbtide_host::random();
        let proof = hmac::sign(&self.key, &claim("parent", port, &challenge));
        child
            .write_all(&[&challenge, proof.as_ref()].concat())
            .await?;
        self.expect_proof(&mut child, &claim("child", port, &challenge))
            .await?;
        Ok(child)
    }

    async fn answer_greeting(&self, address: SocketAddr) -> Result<TcpStream> {
        let mut parent = TcpStream::connect(address).await?;
        parent.set_nodelay(true)?;
        let mut challenge = [0; 32];
        parent.read_exact(&mut challenge).await?;
        self.expect_proof(&mut parent, &claim("parent", address.port(), &challenge))
            .await?;
        let proof = hmac::sign(&self.key, &claim("child", address.port(), &challenge));
        parent.write_all(proof.as_ref()).await?;
        Ok(parent)
    }

    async fn expect_proof(&self, peer: &mut TcpStream, claim: &[u8]) -> Result<()> {
        let mut proof = [0; 32];
        peer.read_exact(&mut proof).await?;
        ensure!(
            hmac::verify(&self.key, claim, &proof).is_ok(),
            "it is a stranger"
        );
        Ok(())
    }
}

/// The port is in it, so that a stranger on another cannot pass a greeting on.
fn claim(role: &str, port: u16, challenge: &[u8]) -> Vec<u8> {
    [role.as_bytes(), &port.to_le_bytes(), challenge].concat()
}

async fn send(peer: &mut TcpStream, data: &[u8]) -> Result<()> {
    peer.write_u64(data.len() as u64).await?;
    Ok(peer.write_all(data).await?)
}

async fn receive(peer: &mut TcpStream) -> Result<Vec<u8>> {
    let length = peer.read_u64().await?;
    ensure!(length <= MOST_BYTES, "a fence is limited to 1 GiB");
    let mut data = vec![0; length as usize];
    peer.read_exact(&mut data).await?;
    Ok(data)
}

#[cfg(test)]
mod tests {
    use ebbtide_protocol::messages::{Part, Step};
    use futures_util::future::join_all;
    use itertools::Itertools;

    use super::*;

    fn trees(count: u32, secret: &[u8]) -> Vec<Tree> {
        let launch = |part| Launch {
            step: Some(Step {
                parts: vec![Part::default(); count as usize],
                ..Step::default()
            }),
            part,
            own_address: "127.0.0.1".into(),
            parent_address: "127.0.0.1".into(),
            ..Launch::default()
        };
        (0..count)
            .map(|part| Tree::new(&launch(part), secret))
            .collect()
    }

    #[tokio::test]
    async fn every_node_of_three_levels_gets_what_all_have_given() {
        let mut trees = trees(70, &ebbtide_host::random::<32>());
        for round in [0, 100] {
            let gathering = trees
                .iter_mut()
                .zip(round..)
                .map(|(tree, own)| tree.gather(vec![own]));
            for all in join_all(gathering).await {
                assert_eq!(
                    all.unwrap().into_iter().sorted().collect_vec(),
                    (round..round + 70).collect_vec()
                );
            }
        }
    }

    #[tokio::test]
    async fn a_stranger_is_not_taken_for_a_node() {
        let [mut first, mut second] = trees(2, &ebbtide_host::random::<32>())
            .into_iter()
            .collect_array()
            .unwrap();
        let port = first.ports_of(0).next().unwrap();
        let after_a_stranger = async {
            sleep(Duration::from_millis(50)).await;
            let mut stranger = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            stranger.write_all(&[0; 32]).await.unwrap();
            send(&mut stranger, b"x").await.unwrap();
            sleep(Duration::from_millis(50)).await;
            second.gather(b"b".into()).await
        };
        let (all, _) = tokio::try_join!(first.gather(b"a".into()), after_a_stranger).unwrap();
        assert_eq!(all, b"ab");
    }
}
