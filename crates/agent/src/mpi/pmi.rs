//! PMI, in the wire protocols of its versions 1 and 2. MPICH and its like speak one of them, over a
//! socket that each rank inherits.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::{Barrier, watch};

use super::World;

const KEY_BYTES: usize = 64;
const VALUE_BYTES: usize = 1024;
const MESSAGE_BYTES: u64 = 64 << 10;
const MAPPING: &str = "PMI_process_mapping";

type Pairs = HashMap<String, String>;
type Answer = Vec<(&'static str, String)>;

struct Server {
    world: Arc<World>,
    /// What all ranks had put by the last fence, and what this node's have since.
    store: Mutex<Pairs>,
    /// The latter, each key and value followed by a NUL.
    unsent: Mutex<Vec<u8>>,
    of_node: watch::Sender<Pairs>,
    local_ranks: Barrier,
}

/// Adds each task's variables to `tasks`.
pub(super) fn serve(world: &Arc<World>, sockets: Vec<OwnedFd>, tasks: &mut [Pairs]) -> Result<()> {
    let mapping = Some(mapping(&world.ranks)).filter(|own| own.len() < VALUE_BYTES);
    let server = Arc::new(Server {
        world: world.clone(),
        store: Mutex::new(
            mapping
                .into_iter()
                .map(|own| (MAPPING.into(), own))
                .collect(),
        ),
        unsent: Mutex::default(),
        of_node: watch::Sender::default(),
        local_ranks: Barrier::new(sockets.len()),
    });
    for ((socket, &rank), variables) in sockets.into_iter().zip(world.own_ranks()).zip(tasks) {
        variables.insert("PMI_RANK".into(), rank.to_string());
        variables.insert("PMI_SIZE".into(), world.size().to_string());
        variables.insert("PMI_JOBID".into(), world.name.clone());
        let socket = std::os::unix::net::UnixStream::from(socket);
        socket.set_nonblocking(true)?;
        let socket = BufReader::new(UnixStream::from_std(socket)?);
        tokio::spawn(server.clone().converse(rank, socket));
    }
    Ok(())
}

/// Which node each rank is on: blocks of a first node, a number of nodes, and the ranks on each.
/// A reader repeats it until every rank has a node.
fn mapping(ranks_of_nodes: &[Vec<u32>]) -> String {
    let by_node = ranks_of_nodes.iter().enumerate();
    let pairs = by_node.flat_map(|(node, ranks)| ranks.iter().map(move |&rank| (rank, node)));
    let nodes = pairs.sorted_unstable().map(|(_, node)| node).collect_vec();
    let repeats_after = |&period: &usize| {
        nodes[period..]
            .iter()
            .zip(&nodes)
            .all(|(later, own)| later == own)
    };
    let period = (1..nodes.len()).find(repeats_after).unwrap_or(nodes.len());
    let runs = nodes[..period].iter().dedup_with_count();
    let blocks =
        runs.map(|(each, &node)| (node, 1, each))
            .coalesce(
                |(first, count, each), next| match next == (first + count, 1, each) {
                    true => Ok((first, count + 1, each)),
                    false => Err(((first, count, each), next)),
                },
            );
    let mut blocks = blocks.map(|(first, count, each)| format!("({first},{count},{each})"));
    format!("(vector,{})", blocks.join(","))
}

fn field<'a>(request: &'a Pairs, name: &str) -> &'a str {
    request.get(name).map_or("", String::as_str)
}

impl Server {
    /// A task may run one program after another, and each begins in version 1.
    async fn converse(self: Arc<Self>, rank: u32, mut socket: BufReader<UnixStream>) -> Result<()> {
        loop {
            let mut line = String::new();
            ensure!(
                (&mut socket)
                    .take(MESSAGE_BYTES)
                    .read_line(&mut line)
                    .await?
                    > 0
            );
            let pairs = line
                .split_whitespace()
                .filter_map(|pair| pair.split_once('='));
            let request = pairs
                .map(|(name, value)| (name.into(), value.into()))
                .collect();
            if let Some(answer) = self.answer_version_1(rank, &request).await {
                socket
                    .write_all(format!("cmd={answer}\n").as_bytes())
                    .await?;
            }
            if field(&request, "pmi_version") == "2" {
                self.converse_in_version_2(rank, &mut socket).await?;
            }
        }
    }

    async fn answer_version_1(&self, rank: u32, request: &Pairs) -> Option<String> {
        let world = &self.world;
        let field = |name| field(request, name);
        Some(match field("cmd") {
            "init" => {
                world.join(rank);
                let (version, minor) = if field("pmi_version") == "2" {
                    (2, 0)
                } else {
                    (1, 1)
                };
                format!("response_to_init rc=0 pmi_version={version} pmi_subversion={minor}")
            }
            "get_maxes" => format!(
                "maxes rc=0 kvsname_max=256 keylen_max={KEY_BYTES} vallen_max={VALUE_BYTES}"
            ),
            "get_appnum" => format!("appnum rc=0 appnum={}", world.launch.own_part().component),
            "get_universe_size" => format!("universe_size rc=0 size={}", world.size()),
            "get_my_kvsname" => format!("my_kvsname rc=0 kvsname={}", world.name),
            "put" => {
                self.put(field("key"), field("value"));
                "put_result rc=0".into()
            }
            "get" => match self.get(field("key")) {
                Some(value) => format!("get_result rc=0 value={value}"),
                None => "get_result rc=-1 msg=not_found".into(),
            },
            "barrier_in" => {
                self.fence().await;
                "barrier_out rc=0".into()
            }
            "finalize" => {
                world.leave(rank);
                "finalize_ack rc=0".into()
            }
            "abort" => {
                world.abort(rank, field("exitcode").parse().unwrap_or(1));
                return None;
            }
            // A request to spawn has many lines, and only its last has no name.
            "" if !request.is_empty() => return None,
            "" => "spawn_result rc=-1".into(),
            other => format!(
                "{}_result rc=-1 msg=not_supported",
                other.trim_end_matches("_name")
            ),
        })
    }

    /// Each message has its length in front, in six characters. A semicolon ends a value, and two
    /// stand for one.
    async fn converse_in_version_2(
        &self,
        rank: u32,
        socket: &mut BufReader<UnixStream>,
    ) -> Result<()> {
        loop {
            let mut length = [0; 6];
            socket.read_exact(&mut length).await?;
            let mut bytes = vec![0; str::from_utf8(&length)?.trim().parse()?];
            socket.read_exact(&mut bytes).await?;
            let text = String::from_utf8(bytes)?.replace(";;", "\0");
            let pairs = text.split(';').filter_map(|pair| pair.split_once('='));
            let request: Pairs = pairs
                .map(|(name, value)| (name.into(), value.replace('\0', ";")))
                .collect();
            let command = request.get("cmd").context("there is no command")?;
            if command == "abort" {
                self.world.abort(rank, 1);
                continue;
            }
            let answer = self.answer_version_2(rank, &request).await;
            let mut text = format!("cmd={command}-response;rc={};", i32::from(answer.is_none()));
            let thread = request.get("thrid").map(|own| ("thrid", own.clone()));
            for (name, value) in thread.into_iter().chain(answer.unwrap_or_default()) {
                text += &format!("{name}={};", value.replace(';', ";;"));
            }
            socket
                .write_all(format!("{:<6}{text}", text.len()).as_bytes())
                .await?;
            if command == "finalize" {
                return Ok(());
            }
        }
    }

    /// `None` for what is not supported.
    async fn answer_version_2(&self, rank: u32, request: &Pairs) -> Option<Answer> {
        let world = &self.world;
        let key = field(request, "key");
        let value = field(request, "value");
        let found = |value: Option<String>| match value {
            Some(value) => vec![("found", "TRUE".into()), ("value", value)],
            None => vec![("found", "FALSE".into())],
        };
        match field(request, "cmd") {
            "fullinit" => {
                return Some(vec![
                    ("pmi-version", "2".into()),
                    ("pmi-subversion", "0".into()),
                    ("rank", rank.to_string()),
                    ("size", world.size().to_string()),
                    ("appnum", world.launch.own_part().component.to_string()),
                    ("debugged", "FALSE".into()),
                    ("pmiverbose", "FALSE".into()),
                ]);
            }
            "job-getid" => return Some(vec![("jobid", world.name.clone())]),
            "info-getjobattr" if key == "universeSize" => {
                return Some(found(Some(world.size().to_string())));
            }
            "kvs-get" | "info-getjobattr" => return Some(found(self.get(key))),
            "info-getnodeattr" => {
                let waits = field(request, "wait").eq_ignore_ascii_case("true");
                let mut changes = self.of_node.subscribe();
                let all = changes
                    .wait_for(|all| !waits || all.contains_key(key))
                    .await
                    .ok()?;
                return Some(found(all.get(key).cloned()));
            }
            "info-putnodeattr" => self
                .of_node
                .send_modify(|all| _ = all.insert(key.into(), value.into())),
            "kvs-put" => self.put(key, value),
            "kvs-fence" => self.fence().await,
            "finalize" => world.leave(rank),
            _ => return None,
        }
        Some(Vec::new())
    }

    fn put(&self, key: &str, value: &str) {
        self.store
            .lock()
            .expect("no task panics")
            .insert(key.into(), value.into());
        self.unsent
            .lock()
            .expect("no task panics")
            .extend(format!("{key}\0{value}\0").bytes());
    }

    fn get(&self, key: &str) -> Option<String> {
        self.store.lock().expect("no task panics").get(key).cloned()
    }

    async fn fence(&self) {
        if self.local_ranks.wait().await.is_leader() {
            let own = std::mem::take(&mut *self.unsent.lock().expect("no task panics"));
            let Some(all) = self.world.fence(own).await else {
                // The step is being ended, and no rank must think that the others have come.
                return std::future::pending().await;
            };
            let words = all
                .split(|&byte| byte == 0)
                .map(|word| String::from_utf8_lossy(word).into_owned());
            self.store
                .lock()
                .expect("no task panics")
                .extend(words.tuples::<(_, _)>());
        }
        self.local_ranks.wait().await;
    }
}

#[cfg(test)]
mod tests {
    use super::mapping;

    #[test]
    fn the_mapping_is_short_for_blocks_and_for_cycles() {
        assert_eq!(
            mapping(&[vec![0, 1], vec![2, 3], vec![4]]),
            "(vector,(0,2,2),(2,1,1))"
        );
        assert_eq!(mapping(&[vec![0, 2, 4], vec![1, 3]]), "(vector,(0,2,1))");
    }
}
