//! Random histories of sizes, streams, limits, trims and captures, against a model.
//!
//! The model knows which blocks are live or held by a graph. From that it checks each step for
//! overlaps, the counters, the limit, and that a refusal was deserved. Every block is written and
//! verified, so the simulator, or a wrong word on a GPU, shows any breach of the reuse rule. In a debug
//! build, reading the statistics also checks the invariant of each of the pool's parts.

use crate::handle::*;
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;
use weir_kit::{Graph, Simulator, use_device};

const GRANULE: usize = 2 * MIB;
const STREAMS: usize = 4;

struct Live {
    block: Block,
    pages: Vec<Range<usize>>,
    seed: u32,
    /// The stream that orders its work. If none, no work has used it.
    stream: Option<usize>,
}

struct Captured {
    graph: Graph,
    blocks: Vec<Live>,
    /// The stream of its launches.
    stream: Stream,
}

pub struct Model {
    random: fastrand::Rng,
    sim: Option<Simulator>,
    pub pool: Resource,
    mapped: bool,
    eager: bool,
    limit: usize,
    streams: Vec<Stream>,
    live: Vec<Live>,
    graphs: Vec<Captured>,
    /// What the open capture has allocated or freed.
    capturing: Option<Vec<Live>>,
    pub refusals: usize,
}

fn total<'a>(blocks: impl Iterator<Item = &'a Live>) -> usize {
    blocks.map(|live| live.block.bytes.next_multiple_of(256)).sum()
}

impl Model {
    pub fn new(gpu: &Gpu, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let (limit, mapped, eager) =
            (random.usize(4..48) * GRANULE, random.u8(..4) > 0, random.u8(..4) == 0);
        let mut properties = properties!(max_size: limit, eager_fences: eager);
        properties = match mapped {
            true => properties.page_size(GRANULE << random.u8(..3)).compact(random.u8(..3) == 0),
            false => properties.backing(WEIR_BACKING_SLABS),
        };
        let pool = properties.device_pool().unwrap();
        let streams: Vec<_> = (0..STREAMS).map(|_| Stream::new()).collect();
        streams.iter().filter(|_| random.bool()).for_each(|stream| pool.warm_up(stream, MIB));
        let (sim, live, graphs) = (gpu.simulator(), Vec::new(), Vec::new());
        Self {
            random,
            sim,
            pool,
            mapped,
            eager,
            limit,
            streams,
            live,
            graphs,
            capturing: None,
            refusals: 0,
        }
    }

    fn in_graphs(&self) -> impl Iterator<Item = &Live> {
        self.graphs.iter().flat_map(|captured| &captured.blocks)
    }

    /// The bytes of the pages that live blocks and live graphs touch.
    fn touched(&self) -> usize {
        let blocks =
            self.live.iter().chain(self.in_graphs()).chain(self.capturing.iter().flatten());
        let pages = blocks.flat_map(|live| &live.pages).map(|page| (page.start, page.len()));
        pages.collect::<BTreeMap<_, _>>().values().sum()
    }

    fn host_waits(&self) -> Option<u64> {
        self.sim.map(|sim| sim.get("host_waits"))
    }

    /// Only a GPU needs slow kernels to show a race.
    fn delay(&mut self) -> Duration {
        let micros = if self.random.u8(..4) == 0 { self.random.u64(..1000) } else { 0 };
        Duration::from_micros(if self.sim.is_some() { 0 } else { micros })
    }

    fn request(&mut self, stream: Option<usize>) -> Option<Live> {
        let most = 256 << self.random.u8(..18);
        let bytes = self.random.usize(1..=most.min(self.limit));
        let alignment = if self.random.u8(..8) == 0 { 1 << self.random.u8(..22) } else { 0 };
        let waits = self.host_waits();
        let result = match stream {
            Some(stream) => self.pool.try_allocate(&self.streams[stream], bytes, alignment),
            None => self.pool.try_allocate_sync(bytes, alignment),
        };
        if self.mapped && stream.is_some() && self.capturing.is_none() {
            assert_eq!(self.host_waits(), waits, "the host waited");
        }
        let block = match result {
            Ok(block) => block,
            Err(failure) => {
                assert_eq!(failure.status, WEIR_ERROR_OUT_OF_MEMORY, "{failure:?}");
                let fits = self.touched() + bytes.next_multiple_of(GRANULE) <= self.limit;
                let excused =
                    self.capturing.is_some() && !self.eager || !self.mapped && alignment > 256;
                assert!(
                    !fits || excused,
                    "only {} bytes of pages are touched: {failure:?}",
                    self.touched()
                );
                self.refusals += 1;
                return None;
            }
        };
        assert_eq!(block.address % alignment.max(1), 0);
        let taken =
            self.live.iter().chain(self.in_graphs()).find(|live| live.block.overlaps(block));
        assert_eq!(taken.map(|live| live.block), None, "{block:x?} is in use");
        Some(Live { block, pages: self.pool.extents(block), seed: self.random.u32(..), stream })
    }

    fn allocate(&mut self) {
        let stream = self.random.usize(..STREAMS);
        let synchronous = self.random.u8(..10) == 0;
        let Some(mut live) = self.request((!synchronous).then_some(stream)) else { return };
        live.stream = (self.random.u8(..10) > 0).then_some(stream);
        if live.stream.is_some() {
            live.block.fill(&self.streams[stream], live.seed);
        }
        self.live.push(live);
    }

    fn take_live(&mut self) -> Option<Live> {
        let index = self.random.choice(0..self.live.len())?;
        Some(self.live.swap_remove(index))
    }

    fn free(&mut self) {
        let Some(Live { block, seed, stream, .. }) = self.take_live() else { return };
        let (delay, other) = (self.delay(), &self.streams[self.random.usize(..STREAMS)]);
        let Some(own) = stream.map(|own| &self.streams[own]) else {
            return if self.random.bool() {
                self.pool.free_sync(block)
            } else {
                self.pool.free(other, block)
            };
        };
        let way = self.random.u8(..10);
        let reader = if way < 3 { other } else { own };
        reader.wait_for(own);
        reader.slow_check(block.address, block.bytes, seed, delay);
        match way {
            0 => {
                self.pool.record_stream(block, reader).unwrap();
                self.pool.free(own, block);
            }
            3 => {
                reader.synchronize();
                self.pool.free_sync(block);
            }
            _ => self.pool.free(reader, block),
        }
    }

    /// Destroys a stream under its work. Its blocks pass to the next one, but not its frees.
    fn replace_stream(&mut self) {
        let (old, heir) = (self.random.usize(..STREAMS), self.random.usize(1..STREAMS));
        let heir = (old + heir) % STREAMS;
        for live in self.live.iter_mut().filter(|live| live.stream == Some(old)) {
            self.streams[heir].wait_for(&self.streams[old]);
            live.stream = Some(heir);
        }
        drop(self.streams.remove(old));
        self.streams.insert(old, Stream::new());
    }

    /// Brings so many streams that the others lose their places.
    fn crowd(&mut self) {
        for stream in [(); 520].map(|()| Stream::new()).iter() {
            let stray = Block { address: 256, bytes: 256, alignment: 0 };
            refused(self.pool.try_free(stream, stray), WEIR_ERROR_INVALID_ARGUMENT, "");
        }
    }

    /// Work on a stream or a thread that then ends, and may leave a result behind.
    fn task(&mut self) {
        let (pool, frees, seed) = (*self.pool, self.random.usize(..120), self.random.u32(..));
        let bytes = 256 << self.random.u8(..14);
        let heir = self.random.usize(..STREAMS);
        let work = move |stream: Stream| {
            for _ in 0..frees {
                pool.free(&stream, pool.try_allocate(&stream, bytes, 0).ok()?);
            }
            let block = pool.try_allocate(&stream, bytes, 0).ok()?;
            block.exercise(&stream, seed);
            if seed % 2 == 0 {
                pool.free(&stream, block);
                return None;
            }
            Some((block, stream.record()))
        };
        let on_a_thread = move || (use_device(0), work(Stream::per_thread())).1;
        let result = match self.random.bool() {
            true => work(Stream::new()),
            false => std::thread::spawn(on_a_thread).join().unwrap(),
        };
        if let Some((block, written)) = result {
            assert!(
                self.live.iter().chain(self.in_graphs()).all(|live| !live.block.overlaps(block))
            );
            self.streams[heir].wait(&written);
            self.live.push(Live { block, pages: pool.extents(block), seed, stream: Some(heir) });
        }
    }

    fn trim(&mut self) {
        let (keep, before) = (self.random.usize(..self.limit), self.pool.statistics().held_bytes);
        let released = self.pool.trim(keep);
        let held = self.pool.statistics().held_bytes;
        assert!(held <= keep.max(self.touched()), "{held} bytes are held after a trim to {keep}");
        assert_eq!(released, before - held);
    }

    fn change_limit(&mut self) {
        self.limit =
            (self.random.usize(4..48) * GRANULE).max(self.touched().next_multiple_of(GRANULE));
        self.pool.set_max_size(self.limit);
    }

    /// Streams 0 and 1 capture two branches, which meet now and then. Stream 2 carries on.
    fn capture(&mut self) {
        let origin = Stream::new();
        let capture = origin.capture(CaptureMode::ALL[self.random.usize(..3)]);
        self.streams[..2].iter().for_each(|branch| branch.wait_for(&origin));
        self.capturing = Some(Vec::new());
        let mut open: Vec<(Block, u32, usize)> = Vec::new();
        for _ in 0..self.random.usize(1..12) {
            let branch = self.random.usize(..2);
            let seen = self.capturing.as_ref().is_some_and(|blocks| !blocks.is_empty());
            match self.random.u8(..6) {
                0 => self.streams[branch].wait_for(&self.streams[1 - branch]),
                // A pool with lazy fences may break a capture that it has not seen.
                1 if seen || self.eager => {
                    if let Some(live) = self.request(Some(2)) {
                        live.block.fill(&self.streams[2], live.seed);
                        self.live.push(live);
                    }
                }
                2 | 3 => self.close(open.pop()),
                _ => {
                    let Some(live) = self.request(Some(branch)) else { continue };
                    assert!(open.iter().all(|(block, ..)| !block.overlaps(live.block)));
                    if self.random.u8(..5) == 0 {
                        self.pool.free(&self.streams[1 - branch], live.block);
                    } else {
                        live.block.fill(&self.streams[branch], live.seed);
                        open.insert(0, (live.block, live.seed, branch));
                    }
                    self.capturing.as_mut().unwrap().push(live);
                }
            }
        }
        open.into_iter().for_each(|temporary| self.close(Some(temporary)));
        self.streams[..2].iter().for_each(|branch| origin.wait_for(branch));
        let blocks = self.capturing.take().unwrap();
        self.graphs.push(Captured { graph: capture.end(), blocks, stream: Stream::new() });
    }

    fn close(&mut self, temporary: Option<(Block, u32, usize)>) {
        if let Some((block, seed, branch)) = temporary {
            let delay = self.delay();
            self.streams[branch].slow_check(block.address, block.bytes, seed, delay);
            self.pool.free(&self.streams[branch], block);
        }
    }

    fn destroy_graph(&mut self) {
        let Some(Captured { graph, .. }) = self.graphs.pop() else { return };
        drop(graph);
        // Graphs may reuse their own bytes, so the model counts each 256 of them once.
        let mut ranges: Vec<_> = self.in_graphs().map(|live| live.block.range()).collect();
        ranges.sort_by_key(|range| range.start);
        let (held, _) = ranges.iter().fold((0, 0), |(sum, covered), range| {
            let end = range.end.next_multiple_of(256).max(covered);
            (sum + end - range.start.max(covered), end)
        });
        eventually("the graph's memory returned", || self.pool.statistics().graph_bytes == held);
    }

    /// `kind` chooses the operation, and `seed` its details.
    pub fn step(&mut self, kind: u8, seed: u64) {
        self.random.seed(seed);
        match kind % 100 {
            0..3 => self.task(),
            3..44 => self.allocate(),
            44..82 => self.free(),
            82..86 => self.streams[self.random.usize(..STREAMS)].synchronize(),
            86..89 => self.replace_stream(),
            89..91 => self.trim(),
            91 => self.change_limit(),
            92..94 if self.graphs.len() < 2 => self.capture(),
            94..96 => self.destroy_graph(),
            96 if self.random.u8(..32) == 0 => self.crowd(),
            _ => self.graphs.iter().for_each(|captured| captured.graph.launch(&captured.stream)),
        }
        // Reading the statistics polls fences, which most steps must be left without.
        if self.random.u8(..8) == 0 {
            let now = self.pool.statistics();
            assert_eq!(now.live_bytes, total(self.live.iter()));
            assert_eq!(now.held_bytes, now.live_bytes + now.cached_bytes + now.pending_bytes);
            assert!(now.held_bytes <= self.limit, "{now:?}");
            assert!(now.unfenced_claimed_bytes <= 12 * MIB, "{now:?}");
        }
    }

    pub fn finish(&mut self) {
        while !self.live.is_empty() || !self.graphs.is_empty() {
            self.free();
            self.destroy_graph();
        }
        self.pool.cycle(&self.streams[0], self.limit);
        self.pool.trim(0);
        assert_eq!(self.pool.statistics().held_bytes, 0);
    }
}
