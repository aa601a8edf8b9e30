//! Borrows the program's contexts, on any thread.

use antidote::Mutex;

use crate::sys::{self, Driver, Handle};
use crate::witness::Witness;
use crate::{Code, Error, Gpu, Result, initialize, library};

/// A CUDA context. Once its GPU has been reset, whatever was made in it gives errors and can be
/// dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Context {
    gpu: Gpu,
    handle: Handle,
    /// A primary context keeps its handle across a reset, but not this.
    id: Option<Id>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Id {
    Drivers(u64),
    Witness(Witness),
}

impl Context {
    fn new(gpu: Gpu, handle: Handle) -> Self {
        let bare = Self { gpu, handle, id: None };
        Self {
            id: bare.drivers_id().or_else(|| Witness::of(handle, bare).map(Id::Witness)),
            ..bare
        }
    }

    fn drivers_id(self) -> Option<Id> {
        let mut id = 0;
        // SAFETY: this writes only the id.
        unsafe { self.gpu.driver.cuCtxGetId(self.handle, &mut id) }.ok().map(|()| Id::Drivers(id))
    }

    /// False once its GPU has been reset.
    pub fn is_alive(self) -> bool {
        self.id.is_none_or(|id| match id {
            Id::Drivers(_) => self.drivers_id() == Some(id),
            Id::Witness(witness) => witness.is_alive(self.gpu.driver),
        })
    }

    /// Starts CUDA, and keeps a GPU's primary context for the life of the process. That is the one
    /// that CUDA's runtime uses. It is not made current.
    pub fn open(ordinal: usize) -> Result<Self> {
        initialize()?;
        let gpus = Gpu::visible();
        let gpu = gpus.get(ordinal).ok_or(Error::NoSuchGpu { ordinal, count: gpus.len() })?;
        Self::retain_primary(*gpu)
    }

    /// The calling thread's current context, if it has one.
    pub fn current() -> Option<Self> {
        let driver = library::loaded()?;
        let (mut handle, mut device) = (0, 0);
        // SAFETY: each writes only its result. The second fails if no context is current.
        unsafe {
            driver.cuCtxGetCurrent(&mut handle).ok()?;
            driver.cuCtxGetDevice(&mut device).ok()?;
        }
        Some(Self::new(Gpu { driver, device }, handle))
    }

    /// The GPU that it is on.
    pub fn gpu(self) -> Gpu {
        self.gpu
    }

    /// The context for memory on `gpu`. Pools and mapped ranges have no `owner`, which is then zero.
    pub(crate) fn for_memory(gpu: Gpu, owner: Handle) -> Option<Self> {
        if owner != 0 {
            return Some(Self::new(gpu, owner));
        }
        // For the service thread, which has no current context.
        static LAST_USED: Mutex<Vec<Context>> = Mutex::new(Vec::new());
        if let Some(current) = Self::current().filter(|current| current.gpu == gpu) {
            let mut last_used = LAST_USED.lock();
            last_used.retain(|it| it.gpu != gpu);
            last_used.push(current);
            return Some(current);
        }
        let last_used =
            || LAST_USED.lock().iter().copied().find(|it| it.gpu == gpu && it.is_alive());
        Self::active_primary(gpu).or_else(last_used)
    }

    /// Retaining a primary context that is not active would create it.
    fn active_primary(gpu: Gpu) -> Option<Self> {
        let (mut flags, mut active) = (0, 0);
        // SAFETY: this writes only its results.
        unsafe { gpu.driver.cuDevicePrimaryCtxGetState(gpu.device, &mut flags, &mut active) }
            .ok()?;
        if active == 0 {
            return None;
        }
        let primary = Self::retain_primary(gpu).ok()?;
        // SAFETY: this undoes the line above, and the program's own reference keeps the context.
        unsafe { gpu.driver.cuDevicePrimaryCtxRelease_v2(gpu.device) }.ok()?;
        Some(primary)
    }

    fn retain_primary(gpu: Gpu) -> Result<Self> {
        let mut handle = 0;
        // SAFETY: this writes only the handle.
        unsafe { gpu.driver.cuDevicePrimaryCtxRetain(&mut handle, gpu.device) }?;
        Ok(Self::new(gpu, handle))
    }

    /// Makes driver calls with this context current, and leaves the thread as it was.
    pub(crate) fn run<T>(self, calls: impl FnOnce(&Driver) -> Result<T>) -> Result<T> {
        if !self.is_alive() {
            return Err(Error::Call { call: "cuCtxPushCurrent", code: Code::CONTEXT_IS_DESTROYED });
        }
        let driver = self.gpu.driver;
        // In the default mode, polling an event would ruin a graph that any thread is capturing.
        let mut mode = sys::CAPTURE_MODE_RELAXED;
        // SAFETY: the context is alive, and each change to the thread is undone in turn.
        unsafe {
            driver.cuCtxPushCurrent_v2(self.handle)?;
            let result = driver.cuThreadExchangeStreamCaptureMode(&mut mode).and_then(|()| {
                let result = calls(driver);
                let _ = driver.cuThreadExchangeStreamCaptureMode(&mut mode);
                result
            });
            // The result is kept regardless, since it may own something.
            let _ = driver.cuCtxPopCurrent_v2(&mut 0);
            result
        }
    }

    /// Like [`run`](Self::run), for a call that writes one value.
    pub(crate) fn fetch<T: Default>(
        self,
        call: impl FnOnce(&Driver, *mut T) -> Result<()>,
    ) -> Result<T> {
        let mut value = T::default();
        self.run(|driver| call(driver, &raw mut value))?;
        Ok(value)
    }
}
