//! Picks a snapshot's segments and histories out of its pickle. Keys that are not needed are ignored.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

use super::pickle::{Id, Object, Pickle};
use crate::profile::{FrameId, StackId, Stacks};

/// No device has an address or a size that comes near, and sums of a few cannot overflow.
const LARGEST_NUMBER: i128 = 1 << 60;
const MOST_DEVICES: u64 = 1024;
const LONGEST_NAME: usize = 2048;

/// One device: what it held when the snapshot was taken, and what led there.
#[derive(Default)]
pub struct Recorded {
    pub segments: Vec<Segment>,
    /// The blocks in use, or freed and still waiting for a stream.
    pub blocks: Vec<Entry>,
    pub history: Vec<Entry>,
}

/// Memory that PyTorch has from the driver.
pub struct Segment {
    pub range: Range<u64>,
    pub private: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Allocate,
    /// The program has let go. Other streams may still be using the block.
    FreeRequested,
    Free,
    Reserve,
    Release,
    OutOfMemory {
        free_on_card: Option<u64>,
    },
    Other,
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub action: Action,
    pub address: u64,
    pub bytes: u64,
    pub stream: u64,
    pub stack: StackId,
    pub microseconds: Option<u64>,
    /// In the pool of a CUDA graph or of a `MemPool`.
    pub private: bool,
}

/// What has been made of an object. Only frames and their lists may be shared, which bounds the work.
#[derive(Clone, Copy)]
enum Use {
    Unused,
    Read,
    Frame(FrameId),
    Stack(StackId),
}

#[derive(Clone, Copy)]
struct Fields<'a> {
    objects: &'a [Object],
    pairs: &'a [Id],
}

impl<'a> Fields<'a> {
    fn get(self, key: &str) -> Option<Id> {
        let is_key = |id: Id| matches!(&self.objects[id.index()], Object::Text(text) if **text == *key.as_bytes());
        let value = self.pairs.rchunks_exact(2).find(|pair| is_key(pair[0]))?[1];
        (self.objects[value.index()] != Object::None).then_some(value)
    }

    fn integer(self, key: &str) -> Result<Option<i128>> {
        match self.get(key).map(|id| &self.objects[id.index()]) {
            None => Ok(None),
            Some(&Object::Integer(number)) => Ok(Some(number)),
            Some(_) => bail!("{key:?} is not a whole number"),
        }
    }

    fn number(self, key: &str) -> Result<Option<u64>> {
        let number = self.integer(key)?;
        let wrong = number.filter(|number| !(0..LARGEST_NUMBER).contains(number));
        wrong.map_or(Ok(number.map(|n| n as u64)), |n| {
            bail!("{key:?} is {n}, which is out of range")
        })
    }

    fn required(self, key: &str) -> Result<u64> {
        self.number(key)?.with_context(|| format!("it has no {key:?}"))
    }

    fn text(self, key: &str) -> Result<Cow<'a, str>> {
        match self.get(key).map(|id| &self.objects[id.index()]) {
            None => Ok("".into()),
            Some(Object::Text(text)) => {
                Ok(String::from_utf8_lossy(&text[..text.len().min(LONGEST_NAME)]))
            }
            Some(_) => bail!("{key:?} is not a string"),
        }
    }

    fn stream(self) -> Result<u64> {
        Ok(self.integer("stream")?.unwrap_or(0) as u64)
    }

    /// The ordinary pool is (0, 0).
    fn is_private_pool(self, key: &str) -> bool {
        let Some(Object::List(parts)) = self.get(key).map(|id| &self.objects[id.index()]) else {
            return false;
        };
        parts.iter().take(2).any(|part| self.objects[part.index()] != Object::Integer(0))
    }
}

struct Reader<'a> {
    objects: &'a [Object],
    uses: Vec<Use>,
    stacks: &'a mut Stacks,
}

/// The devices that have a segment or a history, by their numbers.
pub fn read(pickle: &Pickle, stacks: &mut Stacks) -> Result<BTreeMap<u64, Recorded>> {
    let objects = &pickle.objects;
    let mut reader = Reader { objects, uses: vec![Use::Unused; objects.len()], stacks };
    let (segments, histories) = match &objects[pickle.root.index()] {
        // What `torch.cuda.memory_snapshot` returns.
        Object::List(_) => (Some(pickle.root), None),
        Object::Dictionary(pairs) => {
            let root = Fields { objects, pairs };
            (root.get("segments"), root.get("device_traces"))
        }
        _ => (None, None),
    };
    ensure!(
        segments.is_some(),
        "this pickle is not a PyTorch memory snapshot: it has no \"segments\""
    );

    let mut devices = BTreeMap::new();
    for (index, &segment) in reader.list(segments).context("\"segments\"")?.iter().enumerate() {
        reader.segment(segment, &mut devices).with_context(|| format!("segment {}", index + 1))?;
    }
    for (device, &history) in (0..).zip(reader.list(histories).context("\"device_traces\"")?) {
        let entries = reader.list(Some(history)).with_context(|| format!("device {device}"))?;
        for (index, &entry) in entries.iter().enumerate() {
            let entry = reader.entry(entry);
            let entry = entry.with_context(|| format!("device {device}, entry {}", index + 1))?;
            recorded(&mut devices, device)?.history.push(entry);
        }
    }
    devices.retain(|_, device| {
        !device.segments.is_empty() || device.history.iter().any(|e| e.action != Action::Other)
    });
    Ok(devices)
}

fn recorded(devices: &mut BTreeMap<u64, Recorded>, number: u64) -> Result<&mut Recorded> {
    ensure!(number < MOST_DEVICES, "it names device {number}; weir reads up to {MOST_DEVICES}");
    Ok(devices.entry(number).or_default())
}

impl<'a> Reader<'a> {
    fn claim(&mut self, id: Id, items: &'a [Id]) -> Result<&'a [Id]> {
        let earlier = std::mem::replace(&mut self.uses[id.index()], Use::Read);
        ensure!(
            items.is_empty() || matches!(earlier, Use::Unused),
            "it stands in the snapshot twice"
        );
        Ok(items)
    }

    /// One that is absent is empty.
    fn list(&mut self, id: Option<Id>) -> Result<&'a [Id]> {
        match id.map(|id| (id, &self.objects[id.index()])) {
            None => Ok(&[]),
            Some((id, Object::List(items))) => self.claim(id, items),
            Some(_) => bail!("it is not a list"),
        }
    }

    fn fields(&mut self, id: Id) -> Result<Fields<'a>> {
        let Object::Dictionary(pairs) = &self.objects[id.index()] else {
            bail!("it is not a dictionary");
        };
        Ok(Fields { objects: self.objects, pairs: self.claim(id, pairs)? })
    }

    fn new_frame(&mut self, id: Id) -> Result<FrameId> {
        let fields = self.fields(id)?;
        let line = fields.integer("line")?.and_then(|line| line.try_into().ok()).unwrap_or(0);
        let file = fields.text("filename")?;
        let file = if matches!(&*file, "??" | "<invalid>") { "" } else { &file };
        let frame = self.stacks.add_frame(&fields.text("name")?, file, line);
        self.uses[id.index()] = Use::Frame(frame);
        Ok(frame)
    }

    fn stack(&mut self, owner: Fields) -> Result<StackId> {
        let Some(id) = owner.get("frames") else { return Ok(StackId::default()) };
        if let Use::Stack(stack) = self.uses[id.index()] {
            return Ok(stack);
        }
        let list = self.list(Some(id)).context("\"frames\"")?;
        let mut frames = Vec::with_capacity(list.len());
        for &id in list {
            frames.push(match self.uses[id.index()] {
                Use::Frame(frame) => frame,
                _ => self.new_frame(id).context("a frame")?,
            });
        }
        let stack = self.stacks.add_stack(&frames);
        self.uses[id.index()] = Use::Stack(stack);
        Ok(stack)
    }

    fn segment(&mut self, id: Id, devices: &mut BTreeMap<u64, Recorded>) -> Result<()> {
        let segment = self.fields(id)?;
        let device = recorded(devices, segment.number("device")?.unwrap_or(0))?;
        let start = segment.required("address")?;
        let range = start..start + segment.required("total_size")?;
        let (stream, private) = (segment.stream()?, segment.is_private_pool("segment_pool_id"));
        let mut address = start;
        for &block in self.list(segment.get("blocks")).context("\"blocks\"")? {
            let block = self.fields(block).context("a block")?;
            let size = block.required("size").context("a block")?;
            ensure!(address + size <= range.end, "its blocks run past its end");
            if block.text("state")?.starts_with("active") {
                // PyTorch 2.0 keeps a block's origin in a list of its own.
                let origin = self.list(block.get("history"))?.first();
                let origin = origin.map_or(Ok(block), |&origin| self.fields(origin))?;
                let requested = block.number("requested_size")?.or(origin.number("real_size")?);
                let bytes = requested.filter(|&bytes| bytes > 0).unwrap_or(size);
                let (action, stack) = (Action::Allocate, self.stack(origin)?);
                device.blocks.push(Entry {
                    action,
                    address,
                    bytes,
                    stream,
                    stack,
                    microseconds: None,
                    private,
                });
            }
            address += size;
        }
        device.segments.push(Segment { range, private });
        Ok(())
    }

    fn entry(&mut self, id: Id) -> Result<Entry> {
        let entry = self.fields(id)?;
        let action = match &*entry.text("action")? {
            "alloc" => Action::Allocate,
            "free_requested" => Action::FreeRequested,
            "free_completed" | "free" => Action::Free,
            "segment_alloc" | "segment_map" => Action::Reserve,
            "segment_free" | "segment_unmap" => Action::Release,
            "oom" => Action::OutOfMemory { free_on_card: entry.number("device_free")? },
            "" => bail!("it has no \"action\""),
            _ => Action::Other,
        };
        let (address, bytes) = match action {
            Action::Other => (0, 0),
            // A program can ask for any size.
            Action::OutOfMemory { .. } => (0, entry.integer("size")?.unwrap_or(0) as u64),
            _ => (entry.required("addr")?, entry.required("size")?),
        };
        // A free's frames may be those of the code that freed, so they say nothing of the block.
        let asks = matches!(action, Action::Allocate | Action::OutOfMemory { .. });
        Ok(Entry {
            action,
            address,
            bytes,
            stream: entry.stream()?,
            stack: if asks { self.stack(entry)? } else { StackId::default() },
            microseconds: entry.integer("time_us")?.and_then(|time| time.try_into().ok()),
            private: entry.is_private_pool("pool_id"),
        })
    }
}
