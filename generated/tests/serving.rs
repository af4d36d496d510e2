//! Misses on a real GPU: predictions, graphs and the live tuner.

use std::sync::Arc;

use pretune::live::Mode;
use pretune::{LiveTuner, Origin};
use pretune_cuda::Gpu;
use pretune_cuda::cudarc::driver::{CudaGraph, CudaSlice, CudaStream, result, sys};
use pretune_generated::conv2d;
use pretune_generated::transpose::{Key, Op, Table};

const LEN: usize = 3000 * 2000;

struct Rig {
    table: Table<Gpu>,
    stream: Arc<CudaStream>,
    input: CudaSlice<f32>,
    out: CudaSlice<f32>,
}

impl Rig {
    fn new(live: LiveTuner) -> Self {
        let context = pretune_cuda::open_context(0).unwrap();
        // SAFETY: each buffer stays on one stream.
        unsafe { context.disable_event_tracking() };
        let (mut table, stream) =
            (Table::new(Gpu::new(&context).unwrap()).unwrap(), context.new_stream().unwrap());
        table.enable_live_tuner(live).unwrap();
        let input = stream.clone_htod(&Vec::from_iter((0..LEN).map(|i| i as f32))).unwrap();
        Self { table, out: stream.alloc_zeros(LEN).unwrap(), input, stream }
    }

    fn run(&mut self, job: impl pretune::Job<Op>) -> Origin {
        self.table.run(&self.stream, job, &mut self.out, &self.input).unwrap()
    }

    /// In the strictest mode, in which any thread's allocation or wait would spoil the capture.
    fn capture(&mut self, queue: impl FnOnce(&mut Self)) -> CudaGraph {
        self.stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
        queue(self);
        let flags = sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
        self.stream.end_capture(flags).unwrap().unwrap()
    }

    /// Checks the output, and clears it.
    #[track_caller]
    fn require_transposed(&mut self, Key { rows, cols }: Key) {
        let out = self.stream.clone_dtoh(&self.out.slice(..rows * cols)).unwrap();
        assert!(
            out.iter().enumerate().all(|(i, &got)| got == (i % rows * cols + i / rows) as f32),
            "{rows} x {cols}"
        );
        self.stream.memset_zeros(&mut self.out).unwrap();
    }
}

const MISSED: Key = Key { rows: 1500, cols: 1000 };

#[test]
#[ignore = "needs a GPU"]
fn gpu_case_1_every_size_is_right_whether_selected_prepared_or_frozen() {
    let mut rig = Rig::new(LiveTuner::new(Mode::Off));
    let call = |rows| rig.table.call(Key { rows, cols: 1024 });
    let (prepared, frozen) =
        (rig.table.prepare(1..=300, call).unwrap(), rig.table.freeze(1..=300, call).unwrap());
    assert!(prepared.answers().iter().any(|answer| answer.origin() == Origin::Predicted));
    for rows in 1..=300 {
        let key = prepared[rows].key;
        assert_eq!(rig.run(key), prepared[rows].origin());
        rig.require_transposed(key);
        rig.capture(|rig| _ = rig.run(frozen[rows])).launch().unwrap();
        rig.require_transposed(key);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_case_17_a_miss_during_a_capture_tunes_and_allocates_nothing() {
    for (mode, is_loaded) in [(Mode::Blocking, false), (Mode::Blocking, true), (Mode::Background, true)] {
        let mut rig = Rig::new(LiveTuner::new(mode));
        is_loaded.then(|| rig.table.load_all().unwrap());
        let free = || result::mem_get_info().unwrap().0;
        let graph = rig.capture(|rig| {
            let before = free();
            assert_eq!(rig.run(MISSED), Origin::Predicted);
            assert!(!is_loaded || free() == before);
        });
        graph.launch().unwrap();
        rig.require_transposed(MISSED);
        rig.table.live().unwrap().wait();
        assert_eq!(rig.table.live().unwrap().stats(), Default::default());
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_captures_survive_tuning_in_the_background() {
    let mut rig = Rig::new(LiveTuner::new(Mode::Background));
    let keys = [0, 1, 2, 3].map(|more| Key { rows: MISSED.rows + more, ..MISSED });
    keys.iter().for_each(|&key| assert!(rig.run(key).is_miss()));
    let mut captures = 0;
    while Some(rig.table.live().unwrap().stats()).is_some_and(|stats| stats.tuned + stats.failed < keys.len())
    {
        let key = Key { rows: 100 + captures % 50, cols: 64 };
        let graph = rig.capture(|rig| {
            rig.run(key);
            std::thread::sleep(std::time::Duration::from_millis(2));
        });
        graph.launch().unwrap();
        rig.require_transposed(key);
        captures += 1;
    }
    let stats = rig.table.live().unwrap().stats();
    assert!(captures > 0 && stats.tuned == keys.len(), "{stats:?}");
    for key in keys {
        assert_eq!(rig.run(key), Origin::Live);
        rig.require_transposed(key);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_tuning_in_the_background_leaves_the_callers_constants_alone() {
    let (Rig { stream, mut out, .. }, key) =
        (Rig::new(LiveTuner::default()), conv2d::Key { height: 500, width: 700 });
    let mut table = conv2d::Table::new(Gpu::new(stream.context()).unwrap()).unwrap();
    table.enable_live_tuner(LiveTuner::new(Mode::Background)).unwrap();
    let [input, filter] = [506 * 706, 49].map(|len| stream.clone_htod(&vec![1.0_f32; len]).unwrap());
    while table.run(&stream, key, &mut out, &input, &filter).unwrap().is_miss() {
        assert!(stream.clone_dtoh(&out.slice(..500 * 700)).unwrap().iter().all(|&sum| sum == 49.0));
        assert_eq!(table.live().unwrap().stats().last_failure, None);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_two_streams_with_different_constants_get_their_own_outputs_in_graphs_too() {
    let key = conv2d::Key { height: 1024, width: 1024 };
    let mut rigs = [(); 2].map(|()| Rig::new(LiveTuner::default()));
    let table = conv2d::Table::new(Gpu::new(rigs[0].stream.context()).unwrap()).unwrap();
    let input = rigs[0].stream.clone_htod(&vec![1.0_f32; 1030 * 1030]).unwrap();
    let filters = [1.0_f32, 2.0].map(|tap| rigs[0].stream.clone_htod(&[tap; 49]).unwrap());
    rigs[0].stream.synchronize().unwrap();
    let queue = |rig: &mut Rig, index: usize| {
        (0..20).for_each(|_| _ = table.run(&rig.stream, key, &mut rig.out, &input, &filters[index]).unwrap());
    };
    let require_own_output = |rig: &mut Rig, index: usize| {
        let out = rig.stream.clone_dtoh(&rig.out.slice(..1024 * 1024)).unwrap();
        assert!(out.iter().all(|&sum| sum == [49.0, 98.0][index]));
        rig.stream.memset_zeros(&mut rig.out).unwrap();
    };
    let context = input.context();
    std::thread::scope(|scope| {
        for (index, rig) in rigs.iter_mut().enumerate() {
            scope.spawn(move || {
                context.bind_to_thread().unwrap();
                for _ in 0..30 {
                    queue(rig, index);
                    require_own_output(rig, index);
                }
            });
        }
    });

    let graphs = [0, 1].map(|index| rigs[index].capture(|rig| queue(rig, index)));
    for round in 0..30 {
        graphs[0].launch().unwrap();
        match round % 2 {
            0 => graphs[1].launch().unwrap(),
            _ => queue(&mut rigs[1], 1),
        }
        (0..2).for_each(|index| require_own_output(&mut rigs[index], index));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_case_18_ten_thousand_keys_leave_the_tuner_within_its_bounds() {
    for mode in [Mode::Blocking, Mode::Background] {
        let mut settings = LiveTuner::new(mode);
        (settings.total_time, settings.memory_bytes) = (std::time::Duration::from_secs(1), 16 << 20);
        let mut rig = Rig::new(settings);
        // The first few do not fit the memory.
        for rows in (2996..3000).chain(1..=9996) {
            rig.run(Key { rows, cols: if rig.table.misses() < 4 { 2000 } else { 100 } });
        }
        rig.require_transposed(Key { rows: 9996, cols: 100 });
        rig.table.live().unwrap().wait();
        let stats = rig.table.live().unwrap().stats();
        println!("{mode:?}: {stats:?}");
        assert!(stats.failed >= 4 && (1..100).contains(&stats.tuned) && stats.peak_memory_bytes <= 16 << 20);
    }
}
