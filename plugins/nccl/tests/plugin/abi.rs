//! NCCL's side of the interface. It shares nothing with the plugin's, and finds each function and
//! field by its documented position.

use std::ffi::{CStr, c_char, c_int, c_ulong, c_void};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::ptr::{null, null_mut};
use std::sync::Mutex;
use std::{env, mem, thread};

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

pub const VERSIONS: RangeInclusive<u32> = 6..=12;

pub const SYSTEM_ERROR: Status = 2;
pub const INTERNAL_ERROR: Status = 3;
pub const INVALID_USAGE: Status = 5;
pub const REMOTE_ERROR: Status = 6;

pub const HOST: c_int = 1;
pub const GPU: c_int = 2;
pub const DMA_BUF: c_int = 4;

pub type Status = c_int;
pub type Handle = [u8; 128];
pub type Object = *mut c_void;

/// For arguments that may be null.
const NONE: Object = null_mut();

static LOG: Mutex<String> = Mutex::new(String::new());

/// All that the plugin has logged. A warning's line starts with `WARN`.
pub fn log() -> String {
    LOG.lock().unwrap().clone()
}

/// On Linux, a function of fixed arguments can stand in for a variadic one.
extern "C" fn logger(
    level: c_int,
    _: c_ulong,
    _: Object,
    _: c_int,
    format: *const c_char,
    text: *const c_char,
) {
    // SAFETY: the format is a string, and says that the next argument is one.
    let text = unsafe {
        assert_eq!(CStr::from_ptr(format), c"%s");
        CStr::from_ptr(text).to_str().unwrap()
    };
    let line = format!("{} {text}\n", if level == 2 { "WARN" } else { "INFO" });
    eprint!("{line}");
    *LOG.lock().unwrap() += &line;
}

/// Cargo puts it beside the test program.
pub fn plugin_path() -> PathBuf {
    env::current_exe().unwrap().with_file_name("libnccl_net_bytelane.so")
}

/// Calls the function in a slot with exactly these arguments.
macro_rules! call {
    ($net:ident[$slot:literal]($($argument:expr),*)) => {{
        // SAFETY: the slot and the arguments are those documented for the table's version.
        let status = unsafe {
            let function: extern "C" fn($(call!(@type $argument)),*) -> Status =
                mem::transmute($net.slot($slot));
            function($($argument),*)
        };
        if status == 0 { Ok(()) } else { Err(status) }
    }};
    (@type $argument:expr) => { _ };
}

/// One of the plugin's tables. Dropping it calls `dlclose`.
pub struct Net {
    pub version: u32,
    table: usize,
    context: usize,
    _library: Library,
}

/// A part of some registered memory.
#[derive(Clone, Copy)]
pub struct Part {
    pub start: *mut u8,
    pub len: usize,
    pub tag: c_int,
    pub memory: Object,
}

impl Part {
    pub const NOTHING: Self = Self { start: null_mut(), len: 0, tag: 0, memory: NONE };
}

impl Net {
    pub fn load(version: u32) -> Self {
        // SAFETY: the plugin runs nothing as it loads, and the symbol is its table.
        unsafe {
            let library = Library::open(Some(plugin_path()), RTLD_NOW | RTLD_LOCAL).unwrap();
            let name = format!("ncclNetPlugin_v{version}");
            let table = library.get::<Object>(name.as_bytes()).unwrap().into_raw() as usize;
            Self { version, table, context: 0, _library: library }
        }
    }

    pub fn start(version: u32) -> Self {
        let mut net = Self::load(version);
        net.init().unwrap();
        net
    }

    pub fn slot(&self, index: usize) -> Object {
        // SAFETY: the tests name only slots that the version has.
        unsafe { *(self.table as *const Object).add(index) }
    }

    pub fn init(&mut self) -> Result<(), Status> {
        self.init_with(logger as Object)
    }

    pub fn init_with(&mut self, logger: Object) -> Result<(), Status> {
        let context = &raw mut self.context;
        match self.version {
            ..=9 => call!(self[1](logger)),
            10 => call!(self[1](logger, NONE)),
            _ => call!(self[1](context, 7_u64, &-1, logger, NONE)),
        }
    }

    pub fn finalize(&self) {
        if self.version >= 11 {
            call!(self[20](self.context)).unwrap();
        }
    }

    pub fn devices(&self) -> c_int {
        let mut count = -1;
        call!(self[2](&raw mut count)).map(|()| count).unwrap()
    }

    /// Bytes that the plugin leaves alone are 0xaa.
    pub fn properties(&self, device: c_int) -> Result<[u8; 256], Status> {
        let mut words = [[0xaa; 8]; 32].map(u64::from_ne_bytes);
        call!(self[3](device, &raw mut words))?;
        Ok(zerocopy::transmute!(words))
    }

    pub fn listen(&self, device: c_int) -> Result<(Object, Handle), Status> {
        let (mut listener, mut handle) = (NONE, [0xaa; 128]);
        match self.version {
            ..=10 => call!(self[4](device, &raw mut handle, &raw mut listener)),
            _ => call!(self[4](self.context, device, &raw mut handle, &raw mut listener)),
        }?;
        Ok((listener, handle))
    }

    pub fn connect(&self, device: c_int, handle: &mut Handle) -> Result<Option<Object>, Status> {
        let handle = handle.as_mut_ptr();
        output(|comm| match self.version {
            6 => call!(self[5](device, handle, comm)),
            7..=9 => call!(self[5](device, handle, comm, NONE)),
            10 => call!(self[5](device, &-1, handle, comm, NONE)),
            _ => call!(self[5](self.context, device, handle, comm, NONE)),
        })
    }

    pub fn accept(&self, listener: Object) -> Result<Option<Object>, Status> {
        output(|comm| match self.version {
            6 => call!(self[6](listener, comm)),
            _ => call!(self[6](listener, comm, NONE)),
        })
    }

    pub fn register(&self, comm: Object, bytes: *mut [u8], kind: c_int) -> Result<Object, Status> {
        let (start, len) = (bytes.cast::<u8>(), bytes.len());
        let memory = output(|memory| match self.version {
            ..=7 => call!(self[7](comm, start, as_int(len), kind, memory)),
            _ => call!(self[7](comm, start, len, kind, memory)),
        });
        memory.map(Option::unwrap)
    }

    pub fn register_dma_buf(
        &self,
        comm: Object,
        bytes: *mut [u8],
        offset: u64,
        fd: c_int,
    ) -> Result<Object, Status> {
        let (start, len) = (bytes.cast::<u8>(), bytes.len());
        output(|memory| call!(self[8](comm, start, len, GPU, offset, fd, memory)))
            .map(Option::unwrap)
    }

    pub fn deregister(&self, comm: Object, memory: Object) {
        call!(self[9](comm, memory)).unwrap();
    }

    pub fn send(&self, comm: Object, part: Part) -> Result<Option<Object>, Status> {
        let Part { start, len, tag, memory } = part;
        output(|request| match self.version {
            ..=8 => call!(self[10](comm, start, as_int(len), tag, memory, request)),
            9 => call!(self[10](comm, start, len, tag, memory, request)),
            _ => call!(self[10](comm, start, len, tag, memory, NONE, request)),
        })
    }

    pub fn receive(&self, comm: Object, parts: &[Part]) -> Result<Option<Object>, Status> {
        let (starts, memories): (Vec<_>, Vec<_>) =
            parts.iter().map(|it| (it.start, it.memory)).unzip();
        let (lens, tags): (Vec<_>, Vec<_>) = parts.iter().map(|it| (it.len, it.tag)).unzip();
        let ints = Vec::from_iter(lens.iter().map(|&len| len as c_int));
        let (count, starts, tags, memories) =
            (parts.len() as c_int, starts.as_ptr(), tags.as_ptr(), memories.as_ptr());
        output(|request| match self.version {
            ..=8 => call!(self[11](comm, count, starts, ints.as_ptr(), tags, memories, request)),
            9 => call!(self[11](comm, count, starts, lens.as_ptr(), tags, memories, request)),
            _ => call!(self[11](comm, count, starts, lens.as_ptr(), tags, memories, NONE, request)),
        })
    }

    pub fn flush(&self, comm: Object, part: Part) -> Result<Option<Object>, Status> {
        let len = part.len as c_int;
        output(|request| call!(self[12](comm, 1, &part.start, &len, &part.memory, request)))
    }

    /// The sizes that the plugin has written, once the request is done.
    pub fn test(&self, request: Object) -> Result<Option<Vec<usize>>, Status> {
        let (mut done, mut sizes) = (-1, [-1; 9]);
        call!(self[13](request, &raw mut done, &raw mut sizes))?;
        assert!(done == 0 || done == 1);
        let written = sizes.into_iter().map_while(|size: c_int| size.try_into().ok());
        Ok((done == 1).then(|| written.collect()))
    }

    pub fn is_done(&self, request: Object) -> bool {
        let mut done = -1;
        call!(self[13](request, &raw mut done, null::<c_int>())).map(|()| done == 1).unwrap()
    }

    pub fn wait(&self, request: Object) -> Result<Vec<usize>, Status> {
        until(|| self.test(request).transpose())
    }

    pub fn close_send(&self, comm: Object) {
        call!(self[14](comm)).unwrap();
    }

    pub fn close_receive(&self, comm: Object) {
        call!(self[15](comm)).unwrap();
    }

    pub fn close_listener(&self, listener: Object) {
        call!(self[16](listener)).unwrap();
    }
}

/// An `int` in a register whose upper half is rubbish, as the calling convention allows.
fn as_int(len: usize) -> usize {
    len & 0xffff_ffff | 0xdead << 32
}

/// The slot starts with the hint that NCCL may leave in a request's.
fn output(call: impl FnOnce(*mut Object) -> Result<(), Status>) -> Result<Option<Object>, Status> {
    let hint = 1 as Object;
    let mut object = hint;
    call(&mut object)?;
    assert_ne!(object, hint, "the plugin must write its result");
    Ok(Some(object).filter(|object| !object.is_null()))
}

pub fn until<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    loop {
        match attempt() {
            Some(found) => return found,
            None => thread::yield_now(),
        }
    }
}
