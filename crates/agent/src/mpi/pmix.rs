//! PMIx, which Open MPI speaks, through the server in the host's own library.
//!
//! The types below are those of the PMIx standard, which its versions 3 to 6 lay out alike. The
//! library calls back on a thread of its own.

#![allow(unsafe_code, reason = "a C library")]

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use tokio::runtime::Handle;

use super::World;

const LIBRARY: &str = "libpmix.so.2";
const SUCCESS: c_int = 0;
const ERROR: c_int = -1;
const NOT_SUPPORTED: c_int = -47;
/// It is done, and no callback follows.
const SUCCEEDED: c_int = -157;
const ALL_RANKS: u32 = u32::MAX - 1;

/// For the callbacks, which get nothing of ours.
static SERVER: OnceLock<(Arc<World>, Handle)> = OnceLock::new();

#[repr(C)]
struct Process {
    namespace: [c_char; 256],
    rank: u32,
}

#[repr(C)]
struct Info {
    key: [c_char; 512],
    flags: u32,
    value: Value,
}

#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    short: u16,
    number: u32,
    text: *const c_char,
    array: *const DataArray,
    /// The size of the largest that the library has.
    whole: [usize; 3],
}

#[repr(C)]
struct DataArray {
    kind: u16,
    length: usize,
    entries: *const Info,
}

type Done = Option<unsafe extern "C" fn(c_int, *mut c_void)>;
type Release = unsafe extern "C" fn(*mut c_void);
type Gathered =
    unsafe extern "C" fn(c_int, *const c_char, usize, *mut c_void, Option<Release>, *mut c_void);
type OfProcess = unsafe extern "C" fn(*const Process, *mut c_void, Done, *mut c_void) -> c_int;

/// What the library may ask of us. It refuses by itself what has no function.
#[repr(C)]
struct Module {
    connected: OfProcess,
    finalized: OfProcess,
    abort: unsafe extern "C" fn(
        *const Process,
        *mut c_void,
        c_int,
        *const c_char,
        *mut Process,
        usize,
        Done,
        *mut c_void,
    ) -> c_int,
    fence: unsafe extern "C" fn(
        *const Process,
        usize,
        *const Info,
        usize,
        *const c_char,
        usize,
        Gathered,
        *mut c_void,
    ) -> c_int,
    others: [usize; 64],
}

static MODULE: Module = Module {
    connected,
    finalized,
    abort,
    fence,
    others: [0; 64],
};

fn padded<const LENGTH: usize>(text: &str) -> [c_char; LENGTH] {
    let mut bytes = text.bytes().take(LENGTH - 1);
    std::array::from_fn(|_| bytes.next().unwrap_or(0) as c_char)
}

/// Whatever these point to is never freed, since the process serves one step.
impl Info {
    fn new(key: &str, kind: u16, set: impl FnOnce(&mut Data)) -> Info {
        let mut data = Data { whole: [0; 3] };
        set(&mut data);
        Info {
            key: padded(key),
            flags: 0,
            value: Value { kind, data },
        }
    }

    fn text(key: &str, text: &str) -> Info {
        let text = CString::new(text).unwrap_or_default().into_raw();
        Info::new(key, 3, |data| data.text = text)
    }

    fn short(key: &str, number: usize) -> Info {
        Info::new(key, 13, |data| data.short = number as u16)
    }

    fn number(key: &str, number: u32) -> Info {
        Info::new(key, 14, |data| data.number = number)
    }

    fn rank(key: &str, rank: u32) -> Info {
        Info::new(key, 40, |data| data.number = rank)
    }

    fn list(key: &str, entries: Vec<Info>) -> Info {
        let array = DataArray {
            kind: 24,
            length: entries.len(),
            entries: entries.leak().as_ptr(),
        };
        Info::new(key, 39, |data| data.array = Box::into_raw(array.into()))
    }
}

fn check(call: &str, status: c_int) -> Result<()> {
    ensure!(
        [SUCCESS, SUCCEEDED].contains(&status),
        "{call} has failed with {status}"
    );
    Ok(())
}

/// Adds each task's variables to `tasks`. The library keeps its files in `directory`.
pub(super) fn serve(
    world: &Arc<World>,
    directory: &str,
    tasks: &mut [HashMap<String, String>],
) -> Result<()> {
    let _ = SERVER.set((world.clone(), Handle::current()));
    // Its stores in shared memory cost every step time, and are out of a container's reach.
    if std::env::var_os("PMIX_MCA_gds").is_none() {
        // SAFETY: the process has one thread so far.
        unsafe { std::env::set_var("PMIX_MCA_gds", "hash") };
    }
    // SAFETY: loading it runs nothing but its own set-up. Its plug-ins need its symbols.
    let library = unsafe { Library::open(Some(LIBRARY), RTLD_NOW | RTLD_GLOBAL) };
    let library: &Library = Box::leak(
        library
            .with_context(|| format!("cannot load {LIBRARY}"))?
            .into(),
    );
    start(library, world, directory)?;
    let found = world
        .own_ranks()
        .iter()
        .map(|&rank| register(library, &world.name, rank));
    for (variables, own) in tasks.iter_mut().zip(found.collect::<Result<Vec<_>>>()?) {
        variables.extend(own);
    }
    Ok(())
}

fn start(library: &Library, world: &World, directory: &str) -> Result<()> {
    type Init = unsafe extern "C" fn(*const Module, *const Info, usize) -> c_int;
    type Register =
        unsafe extern "C" fn(*const c_char, c_int, *const Info, usize, Done, *mut c_void) -> c_int;
    let settings = [
        Info::text("pmix.srvr.tmpdir", directory),
        Info::text("pmix.sys.tmpdir", directory),
        Info::text("pmix.hname", &world.launch.own_part().node),
    ];
    // SAFETY: the type is the standard's, and the library copies what it keeps.
    check("PMIx_server_init", unsafe {
        library.get::<Init>(b"PMIx_server_init")?(&MODULE, settings.as_ptr(), settings.len())
    })?;
    let facts = describe(library, world, directory)?;
    let name: [c_char; 256] = padded(&world.name);
    let local = world.own_ranks().len() as c_int;
    // SAFETY: the same. Without a callback, it returns when it is done.
    check("PMIx_server_register_nspace", unsafe {
        let register = library.get::<Register>(b"PMIx_server_register_nspace")?;
        register(
            name.as_ptr(),
            local,
            facts.as_ptr(),
            facts.len(),
            None,
            ptr::null_mut(),
        )
    })
}

/// All that ranks may ask about their step and each other. From the two maps the library works out
/// where the other nodes' ranks are.
fn describe(library: &Library, world: &World, directory: &str) -> Result<Vec<Info>> {
    let parts = &world.launch.step().parts;
    let own = world.own_ranks();
    let nodes = parts.iter().map(|part| &part.node).join(",");
    let ranks = world
        .ranks
        .iter()
        .map(|ranks| ranks.iter().join(","))
        .join(";");
    let mut facts = vec![
        Info::text("pmix.jobid", &world.name),
        Info::text("pmix.tmpdir", directory),
        Info::text("pmix.nsdir", directory),
        Info::new("pmix.tdir.rmclean", 1, |data| {
            data.short = u16::from_ne_bytes([1, 0])
        }),
        Info::number("pmix.univ.size", world.size()),
        Info::number("pmix.job.size", world.size()),
        Info::number("pmix.max.size", world.size()),
        Info::number("pmix.num.nodes", parts.len() as u32),
        Info::number("pmix.local.size", own.len() as u32),
        Info::number("pmix.node.size", own.len() as u32),
        Info::text("pmix.lpeers", &own.iter().join(",")),
        Info::rank("pmix.lldr", own[0]),
        compressed(library, "PMIx_generate_regex", "pmix.nmap", &nodes)?,
        compressed(library, "PMIx_generate_ppn", "pmix.pmap", &ranks)?,
    ];
    for (node, (part, ranks)) in (0..).zip(parts.iter().zip(&world.ranks)) {
        for (local_rank, &rank) in ranks.iter().enumerate() {
            let entries = vec![
                Info::rank("pmix.rank", rank),
                Info::rank("pmix.grank", rank),
                Info::rank("pmix.apprank", rank),
                Info::number("pmix.appnum", part.component),
                Info::short("pmix.lrank", local_rank),
                Info::short("pmix.nrank", local_rank),
                Info::number("pmix.nodeid", node),
                Info::text("pmix.hname", &part.node),
            ];
            facts.push(Info::list("pmix.pdata", entries));
        }
    }
    Ok(facts)
}

/// A list in the library's own short form.
fn compressed(library: &Library, call: &str, key: &str, list: &str) -> Result<Info> {
    type Generate = unsafe extern "C" fn(*const c_char, *mut *const c_char) -> c_int;
    let list = CString::new(list)?;
    let mut short = ptr::null();
    // SAFETY: the type is the standard's.
    check(call, unsafe {
        library.get::<Generate>(call.as_bytes())?(list.as_ptr(), &raw mut short)
    })?;
    Ok(Info::new(key, 3, |data| data.text = short))
}

/// Returns the rank's variables.
fn register(library: &Library, namespace: &str, rank: u32) -> Result<Vec<(String, String)>> {
    type Register =
        unsafe extern "C" fn(*const Process, u32, u32, *mut c_void, Done, *mut c_void) -> c_int;
    type SetUp = unsafe extern "C" fn(*const Process, *mut *const *const c_char) -> c_int;
    let process = Process {
        namespace: padded(namespace),
        rank,
    };
    let uid = nix::unistd::getuid().as_raw();
    let gid = nix::unistd::getgid().as_raw();
    let mut entries = ptr::null();
    // SAFETY: the types are the standard's.
    unsafe {
        let register = library.get::<Register>(b"PMIx_server_register_client")?;
        check(
            "PMIx_server_register_client",
            register(&process, uid, gid, ptr::null_mut(), None, ptr::null_mut()),
        )?;
        check(
            "PMIx_server_setup_fork",
            library.get::<SetUp>(b"PMIx_server_setup_fork")?(&process, &raw mut entries),
        )?;
    }
    ensure!(!entries.is_null(), "PMIx has given no variables");
    // SAFETY: the library has made a list of texts, which a null pointer ends.
    let texts = (0..)
        .map(|index| unsafe { *entries.add(index) })
        .take_while(|text| !text.is_null());
    let texts = texts.map(|text| unsafe { CStr::from_ptr(text) }.to_string_lossy());
    let pair = |text: std::borrow::Cow<str>| {
        text.split_once('=')
            .map(|(name, value)| (name.into(), value.into()))
    };
    Ok(texts.filter_map(pair).collect())
}

fn world() -> &'static World {
    &SERVER.get().expect("it is set before the library starts").0
}

unsafe extern "C" fn connected(
    process: *const Process,
    _: *mut c_void,
    _: Done,
    _: *mut c_void,
) -> c_int {
    // SAFETY: the library passes a live process, here and below.
    world().join(unsafe { (*process).rank });
    SUCCEEDED
}

unsafe extern "C" fn finalized(
    process: *const Process,
    _: *mut c_void,
    _: Done,
    _: *mut c_void,
) -> c_int {
    world().leave(unsafe { (*process).rank });
    SUCCEEDED
}

/// The rank is not told that it is done, and so waits to be ended with the others.
unsafe extern "C" fn abort(
    process: *const Process,
    _: *mut c_void,
    status: c_int,
    _: *const c_char,
    _: *mut Process,
    _: usize,
    _: Done,
    _: *mut c_void,
) -> c_int {
    world().abort(unsafe { (*process).rank }, status);
    SUCCESS
}

unsafe extern "C" fn fence(
    processes: *const Process,
    count: usize,
    _: *const Info,
    _: usize,
    data: *const c_char,
    length: usize,
    gathered: Gathered,
    token: *mut c_void,
) -> c_int {
    unsafe extern "C" fn release(data: *mut c_void) {
        // SAFETY: it is the box from below, which the library has finished with.
        drop(unsafe { Box::from_raw(data.cast::<Vec<u8>>()) });
    }
    // SAFETY: the library passes at least one process, and `length` bytes if there are any.
    let is_of_all = unsafe { (*processes).rank } == ALL_RANKS || count == world().size() as usize;
    let own = match length {
        0 => Vec::new(),
        _ => unsafe { std::slice::from_raw_parts(data.cast::<u8>(), length) }.to_vec(),
    };
    if !is_of_all && world().ranks.len() > 1 {
        return NOT_SUPPORTED;
    }
    let token = token.expose_provenance();
    let (_, runtime) = SERVER.get().expect("it is set before the library starts");
    runtime.spawn(async move {
        let outcome = world().fence(own).await;
        let status = if outcome.is_some() { SUCCESS } else { ERROR };
        let all = Box::new(outcome.unwrap_or_default());
        let token = ptr::with_exposed_provenance_mut(token);
        let (bytes, length) = (all.as_ptr().cast(), all.len());
        // SAFETY: the bytes last until the library releases them.
        unsafe {
            gathered(
                status,
                bytes,
                length,
                token,
                Some(release),
                Box::into_raw(all).cast(),
            )
        };
    });
    SUCCESS
}
