//! Hides devices from a cgroup of version 2, which takes a BPF program where version 1 has a list.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;

// From the kernel's `linux/bpf.h`.
const PROGRAM_LOAD: i32 = 5;
const PROGRAM_ATTACH: i32 = 8;
const PROGRAM_TYPE_DEVICE: u32 = 15;
const ATTACH_TYPE_DEVICE: u32 = 6;
const ALLOW_MULTIPLE: u32 = 2;
const CHARACTER_DEVICE: u32 = 2;
const LOAD_WORD: u8 = 0x61;
const AND: u8 = 0x57;
const SET: u8 = 0xb7;
const JUMP_IF_OTHER: u8 = 0x55;
const EXIT: u8 = 0x95;

#[repr(C)]
struct Instruction {
    code: u8,
    registers: u8,
    offset: i16,
    value: u32,
}

#[repr(C)]
struct Load {
    program_type: u32,
    length: u32,
    instructions: u64,
    licence: u64,
}

#[repr(C)]
struct Attach {
    cgroup: i32,
    program: i32,
    attach_type: u32,
    flags: u32,
}

/// Refuses the character devices with these major and minor numbers. It does nothing to a cgroup
/// with processes, which an earlier step has seen to.
#[allow(unsafe_code, reason = "the system call has no wrapper")]
pub(crate) fn deny(cgroup: &Path, devices: &[(u32, u32)]) -> io::Result<()> {
    if !std::fs::read(cgroup.join("cgroup.procs"))?.is_empty() {
        return Ok(());
    }
    let program = program(devices);
    let cgroup = File::open(cgroup)?;
    let load = Load {
        program_type: PROGRAM_TYPE_DEVICE,
        length: program.len() as u32,
        instructions: program.as_ptr() as u64,
        licence: c"".as_ptr() as u64,
    };
    // SAFETY: the attributes have the kernel's layout and outlive each call, and the first returns
    // a new descriptor.
    unsafe {
        let loaded = nix::Error::result(nix::libc::syscall(
            nix::libc::SYS_bpf,
            PROGRAM_LOAD,
            &raw const load,
            size_of::<Load>(),
        ))?;
        let loaded = OwnedFd::from_raw_fd(loaded as i32);
        let attach = Attach {
            cgroup: cgroup.as_raw_fd(),
            program: loaded.as_raw_fd(),
            attach_type: ATTACH_TYPE_DEVICE,
            flags: ALLOW_MULTIPLE,
        };
        nix::Error::result(nix::libc::syscall(
            nix::libc::SYS_bpf,
            PROGRAM_ATTACH,
            &raw const attach,
            size_of::<Attach>(),
        ))?;
    }
    Ok(())
}

/// Register 1 points to the device's kind, major and minor, which go to 2, 3 and 4. Register 0 is
/// the verdict.
fn program(devices: &[(u32, u32)]) -> Vec<Instruction> {
    let step = |code, target: u8, source: u8, offset, value| {
        let registers = if cfg!(target_endian = "little") {
            source << 4 | target
        } else {
            target << 4 | source
        };
        Instruction {
            code,
            registers,
            offset,
            value,
        }
    };
    let verdict = |allows: bool| [step(SET, 0, 0, 0, allows.into()), step(EXIT, 0, 0, 0, 0)];
    let mut program = vec![
        step(LOAD_WORD, 2, 1, 0, 0),
        step(AND, 2, 0, 0, 0xffff),
        step(LOAD_WORD, 3, 1, 4, 0),
        step(LOAD_WORD, 4, 1, 8, 0),
    ];
    for &(major, minor) in devices {
        program.extend([
            step(JUMP_IF_OTHER, 2, 0, 4, CHARACTER_DEVICE),
            step(JUMP_IF_OTHER, 3, 0, 3, major),
            step(JUMP_IF_OTHER, 4, 0, 2, minor),
        ]);
        program.extend(verdict(false));
    }
    program.extend(verdict(true));
    program
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cgroups::own_cgroup;

    #[test]
    #[ignore = "needs root and cgroups of version 2"]
    fn a_filtered_cgroup_loses_only_the_listed_devices() {
        let cgroup = own_cgroup("")
            .unwrap()
            .join(format!("ebbtide-test-{}", std::process::id()));
        std::fs::create_dir(&cgroup).unwrap();
        deny(&cgroup, &[(1, 7), (1, 5)]).unwrap();
        let reads = ["zero", "urandom", "full"].map(|device| {
            let script = format!("echo 0 > \"$0/cgroup.procs\" && head -c 1 /dev/{device}");
            std::process::Command::new("sh")
                .args(["-c", &script])
                .arg(&cgroup)
                .output()
                .unwrap()
                .status
                .success()
        });
        std::fs::remove_dir(cgroup).unwrap();
        assert_eq!(reads, [false, true, false]);
    }
}
