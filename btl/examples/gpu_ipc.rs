//! Compares puts between two processes' GPU memory with a bare copy within one. It needs no
//! launcher: the second process is this program again. With `--check`, it only looks for a GPU.

use std::env;
use std::error::Error;
use std::io::{self, Read, Write};
use std::process::{self, Command, ExitCode, Stdio};
use std::ptr::slice_from_raw_parts_mut;
use std::time::{Duration, Instant};

use bytelane::modex::ProcessName;
use bytelane::raw::{Device, Engine, Event, Posted};
use bytelane::transport::{Key, Operation, Remote};
use bytelane::{Address, Peer, Settings};
use bytelane_cuda::{Buffer, Context, Kind, Stream};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const SIZE: usize = 64 << 20;
const TARGET: f64 = 0.9;
/// Both contenders start this many copies, and then wait for all.
const BURST: usize = 16;
const SAMPLES: usize = 5;
const SAMPLE_TIME: Duration = Duration::from_millis(100);
const BYTE: u8 = 0x5A;

fn main() -> ExitCode {
    let run = |context| match env::args().nth(1).as_deref() {
        None => compare(context),
        Some("--check") => Ok(()),
        Some("--target") => serve(context),
        Some(other) => Err(format!("{other} is no option; give none, or --check").into()),
    };
    let result = Context::open(0).map_err(Into::into).and_then(run);
    result.inspect_err(|error| eprintln!("gpu_ipc: {error}")).map_or(1, |()| 0).into()
}

fn start_engine() -> Result<(Engine, Device)> {
    let name = ProcessName { job: process::id().into(), rank: 0 };
    let engine = Engine::builder(name, Settings::from_env()?).start()?;
    let device = engine.device(0)?;
    Ok((engine, device))
}

fn bytes_of(buffer: &Buffer) -> *mut [u8] {
    slice_from_raw_parts_mut(buffer.as_ptr(), buffer.len())
}

/// Prints where its memory is, and takes puts until the other process has gone.
fn serve(context: Context) -> Result {
    let buffer = Buffer::new(context, Kind::Device, SIZE)?;
    let (engine, mut device) = start_engine()?;
    // SAFETY: the buffer outlives the registration, and is read only once the peer has gone.
    let registration = unsafe { engine.register_gpu(bytes_of(&buffer), None) }?;
    let Remote { key, address } = registration.start();
    let token = Address::new(engine.record(), 0)?.to_token();
    let (key, address) = (key.to_bits().to_le_bytes(), address.to_le_bytes());
    io::stdout().write_all(&[&key[..], &address, &[token.len() as u8], &token].concat())?;
    io::stdout().flush()?;

    while !matches!(device.poll(), Some(Event::PeerGone(..))) {}
    match buffer.to_vec()? == vec![BYTE; SIZE] {
        true => Ok(()),
        false => Err("the bytes arrived changed".into()),
    }
}

fn read_target(mut pipe: impl Read) -> Result<(Address, Remote)> {
    let (mut key, mut address, mut len) = ([0; 8], [0; 8], [0]);
    [&mut key[..], &mut address, &mut len]
        .into_iter()
        .try_for_each(|part| pipe.read_exact(part))?;
    let mut token = vec![0; len[0].into()];
    pipe.read_exact(&mut token)?;
    let (key, address) = (Key::from_bits(u64::from_le_bytes(key)), u64::from_le_bytes(address));
    Ok((Address::from_token(&token)?, Remote { key, address }))
}

fn compare(context: Context) -> Result {
    let mut from = Buffer::new(context, Kind::Device, SIZE)?;
    from.fill(0, SIZE, BYTE)?;
    let (near, stream) = (Buffer::new(context, Kind::Device, SIZE)?, Stream::new(context)?);
    let (engine, mut device) = start_engine()?;
    let mut target = Command::new(env::current_exe()?);
    let mut target = target.arg("--target").stdout(Stdio::piped()).spawn()?;
    let (address, far) = read_target(target.stdout.take().expect("it was piped"))?;
    let peer = device.connect(&address).inspect_err(|_| _ = target.kill())?;

    let mut samples = [Vec::new(), Vec::new()];
    for _ in 0..SAMPLES {
        samples[0].push(speed(|| copy_burst(&stream, &from, &near))?);
        samples[1].push(speed(|| put_burst(&mut device, peer, &from, far))?);
    }
    let staged = engine.report().into_iter().find(|report| report.details.contains("staged"));
    drop((device, engine));
    if !target.wait()?.success() {
        return Err("the second process failed".into());
    }
    if let Some(report) = staged {
        return Err(format!("CUDA IPC was not used: {}", report.details).into());
    }

    let [bare, ipc] = samples.map(|mut speeds| {
        speeds.sort_by(f64::total_cmp);
        speeds[SAMPLES / 2]
    });
    let verdict = if ipc / bare >= TARGET { "met" } else { "MISSED" };
    println!("Copies of {} MiB on GPU 0, median of {SAMPLES} samples", SIZE >> 20);
    println!("  bare device-to-device copy {bare:9.1} GB/s");
    println!("  put by CUDA IPC            {ipc:9.1} GB/s");
    println!("  ratio                      {:9.2} (target {TARGET}: {verdict})", ipc / bare);
    Ok(())
}

/// In GB/s, after one burst to warm up.
fn speed(mut burst: impl FnMut() -> Result) -> Result<f64> {
    burst()?;
    let (start, mut bytes) = (Instant::now(), 0);
    while start.elapsed() < SAMPLE_TIME {
        burst()?;
        bytes += BURST * SIZE;
    }
    Ok(bytes as f64 / start.elapsed().as_secs_f64() / 1e9)
}

fn copy_burst(stream: &Stream, from: &Buffer, to: &Buffer) -> Result {
    // SAFETY: both buffers are this long, and the copies are waited for even after a failure.
    let copy = |_| unsafe { stream.copy(to.as_ptr(), from.as_ptr(), SIZE) };
    Ok((0..BURST).try_for_each(copy).and(stream.wait())?)
}

fn put_burst(device: &mut Device, peer: Peer, from: &Buffer, to: Remote) -> Result {
    let put = Operation::Put { from: bytes_of(from), local_key: Key::GPU_ADDRESS_SPACE, to };
    let mut pending = 0;
    for _ in 0..BURST {
        // SAFETY: the buffer outlives the engine, and the target offers this range.
        pending += usize::from(matches!(unsafe { device.post(peer, put, 0) }?, Posted::Pending));
    }
    while pending > 0 {
        match device.poll() {
            Some(Event::Completion(completion)) => completion.result.map(|_| pending -= 1)?,
            Some(Event::PeerGone(_, error) | Event::Fault(error)) => return Err(error.into()),
            _ => {}
        }
    }
    Ok(())
}
