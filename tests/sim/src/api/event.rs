//! Events, which order streams and also fork and join captures.

use super::device::device_of;
use crate::calls::Out;
use crate::capture::Branch;
use crate::clock::Clock;
use crate::signal::{self, Signal};
use crate::state::{Sim, lock};
use crate::status::{self, Result, require};
use crate::work::Action;
use crate::{options, schedule, streams, thread};
use std::time::Instant;

const DISABLE_TIMING: u32 = 2;
const INTERPROCESS: u32 = 4;

#[derive(Clone)]
enum Record {
    Never,
    Work(Clock),
    Captured(Branch),
}

pub struct Event {
    pub device: usize,
    record: Record,
    timed: bool,
    /// When the host recorded it. The simulator has no device time.
    time: Option<Instant>,
    signal: Option<Signal>,
    /// The number that the signal gave to `record`.
    number: u64,
}

fn create(timed: bool, signal: Option<Signal>) -> Result<usize> {
    let mut sim = lock();
    let device = sim.running_device()?;
    let (record, time) = (Record::Never, None);
    Ok(sim.events.insert(Event { device, record, timed, time, signal, number: 0 }))
}

/// The event's latest record. One that another process made becomes work here, which waits for it.
fn latest(sim: &mut Sim, handle: usize) -> Result<Record> {
    let event = sim.events.get(handle)?;
    if let Some(signal) = event.signal.clone()
        && let number = signal.latest()
        && std::mem::replace(&mut event.number, number) != number
    {
        let wait = Action::Await(signal, number).into();
        let work = sim.issue(streams::fresh_id(), None, Clock::default(), wait);
        sim.run(Some(&work));
        sim.events.get(handle)?.record = Record::Work(work);
    }
    Ok(sim.events.get(handle)?.record.clone())
}

fn record(sim: &mut Sim, event: usize, device: usize, record: Record) -> Result {
    let event = sim.events.get(event)?;
    require(event.device == device, status::INVALID_HANDLE)?;
    event.record = record;
    event.time = event.timed.then(Instant::now);
    Ok(())
}

/// The work that a query or a wait of the event concerns.
fn outstanding(sim: &mut Sim, event: usize) -> Result<Clock> {
    let work = match latest(sim, event)? {
        Record::Never => Clock::default(),
        Record::Work(clock) => clock,
        Record::Captured(branch) => {
            sim.refuse(&[branch.capture], status::CAPTURED_EVENT)?;
            Clock::default()
        }
    };
    sim.require_no_strict_capture()?;
    Ok(work)
}

driver_calls! {
    fn cuEventCreate(event: Out<usize>, flags: u32) {
        let timed = flags & DISABLE_TIMING == 0;
        let shared = flags & INTERPROCESS != 0;
        require(!(shared && timed), status::INVALID_VALUE)?;
        event.set(create(timed, shared.then(Signal::create).transpose()?)?)
    }

    fn cuIpcGetEventHandle(handle: Out<signal::Handle>, event: usize) {
        require(options::IPC.on(), status::NOT_SUPPORTED)?;
        handle.set(lock().events.get(event)?.signal.as_ref().ok_or(status::INVALID_HANDLE)?.handle)
    }

    fn cuIpcOpenEventHandle(event: Out<usize>, handle: signal::Handle) {
        require(options::IPC.on(), status::NOT_SUPPORTED)?;
        event.set(create(false, Some(Signal::open(handle)?))?)
    }

    fn cuEventDestroy_v2(event: usize) {
        lock().events.remove(event).map(drop)
    }

    fn cuEventRecord(event: usize, stream: usize) {
        let mut sim = lock();
        let id = sim.use_stream(stream)?;
        let device = sim.streams.get(id).device;
        if let Some(branch) = sim.streams.get(id).capture.clone() {
            return record(&mut sim, event, device, Record::Captured(branch));
        }
        if let Event { signal: Some(signal), number, device: owner, .. } = sim.events.get(event)?
            && *owner == device
        {
            *number = signal.record();
            let reach = Action::Reach(signal.clone(), *number);
            sim.submit(stream, reach.into())?;
        }
        let position = sim.position(id);
        sim.advance(id, position.clone());
        record(&mut sim, event, device, Record::Work(position))
    }

    fn cuCtxRecordEvent(context: usize, event: usize) {
        let device = if context == 0 { thread::device()? } else { device_of(context)? };
        let mut sim = lock();
        sim.require_no_capture_on(device)?;
        let work = sim.schedule.everything(Some(device));
        record(&mut sim, event, device, Record::Work(work))
    }

    fn cuEventQuery(event: usize) {
        let mut sim = lock();
        let work = outstanding(&mut sim, event)?;
        require(sim.poll(&work), status::NOT_READY)
    }

    fn cuEventSynchronize(event: usize) {
        let mut sim = lock();
        let work = outstanding(&mut sim, event)?;
        drop(schedule::wait(sim, &work));
        Ok(())
    }

    fn cuEventElapsedTime(milliseconds: Out<f32>, start: usize, end: usize) {
        let mut sim = lock();
        let mut time = |event| {
            let time = sim.events.get(event)?.time.ok_or(status::INVALID_HANDLE)?;
            let work = outstanding(&mut sim, event)?;
            require(sim.poll(&work), status::NOT_READY).map(|()| time)
        };
        milliseconds.set(time(end)?.saturating_duration_since(time(start)?).as_secs_f32() * 1e3)
    }

    fn cuStreamWaitEvent(stream: usize, event: usize, flags: u32) {
        require(flags == 0, status::NOT_SUPPORTED)?;
        let sim = &mut *lock();
        let id = sim.use_stream(stream)?;
        let own = sim.streams.get(id).capture.as_ref().map(|branch| branch.capture);
        match latest(sim, event)? {
            Record::Never => {}
            Record::Work(work) => {
                sim.refuse(own.as_slice(), status::STREAM_CAPTURE_ISOLATION)?;
                let mut position = sim.position(id);
                position.join(&work);
                sim.advance(id, position);
            }
            Record::Captured(branch) => {
                let capture = sim.captures.get(&branch.capture).ok_or(status::INVALID_VALUE)?;
                require(!capture.invalidated, status::STREAM_CAPTURE_INVALIDATED)?;
                if streams::is_legacy(id) {
                    sim.refuse(&[branch.capture], status::STREAM_CAPTURE_IMPLICIT)?;
                }
                if let Some(own) = own.filter(|&own| own != branch.capture) {
                    sim.refuse(&[own, branch.capture], status::STREAM_CAPTURE_MERGE)?;
                }
                sim.streams.get(id).capture.get_or_insert(branch.clone()).extend(&branch.frontier);
            }
        }
        Ok(())
    }
}
