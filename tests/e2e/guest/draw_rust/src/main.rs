//! Draws from each version of the rand crate, as drawing.py describes.

use std::cell::RefCell;
use std::io::stdin;
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::channel;
use std::thread;
use std::time::Duration;

use rand10::{Rng as _, SeedableRng as _};
use rand8::{RngCore as _, SeedableRng as _};
use rand9::{RngCore as _, SeedableRng as _};

type Source = (&'static str, fn() -> u64);

const SOURCES: [Source; 4] = [
    ("rand 0.7", rand7::random),
    ("rand 0.8", rand8::random),
    ("rand 0.9", rand9::random),
    ("rand 0.10", rand10::random),
];

// As close to ThreadRng as programs keep their own.
thread_local! {
    static SEEDED_8: RefCell<rand8::rngs::StdRng> = rand8::rngs::StdRng::seed_from_u64(1).into();
    static SEEDED_9: Rc<RefCell<rand9::rngs::StdRng>> = Rc::new(rand9::rngs::StdRng::seed_from_u64(2).into());
    static SEEDED_10: Rc<RefCell<rand10::rngs::StdRng>> = Rc::new(rand10::rngs::StdRng::seed_from_u64(3).into());
}

fn answer(place: &str) {
    for (name, draw) in SOURCES {
        println!("{name} in {place}\t{:x}", draw());
    }
}

fn idle() {
    let mut on_heap = Box::new(rand10::rngs::StdRng::seed_from_u64(4));
    let (ask, asked) = channel();
    let (tell, told) = channel();
    thread::spawn(move || {
        for () in asked {
            answer("an old thread");
            tell.send(()).unwrap();
        }
    });
    for _ in stdin().lines() {
        answer("the main thread");
        ask.send(()).unwrap();
        told.recv().unwrap();
        let seeded = [
            SEEDED_8.with(|rng| rng.borrow_mut().next_u64()),
            SEEDED_9.with(|rng| rng.borrow_mut().next_u64()),
            SEEDED_10.with(|rng| rng.borrow_mut().next_u64()),
            on_heap.next_u64(),
        ];
        println!("seeded StdRng\t{seeded:x?}\nend");
    }
}

struct Record {
    /// The generation that the values are from, plus 1.
    done: AtomicU64,
    values: [AtomicU64; 80],
}

fn draw_for_ever(record: &Record, generation: &AtomicU64, draw: fn() -> u64) {
    let (mut seen, mut count) = (generation.load(SeqCst), 0);
    loop {
        let (now, value) = (generation.load(SeqCst), draw());
        if now != seen {
            (seen, count) = (now, 0);
        }
        if count < record.values.len() {
            record.values[count].store(value, SeqCst);
            count += 1;
        } else if count == record.values.len() {
            record.done.store(seen + 1, SeqCst);
            count += 1;
        }
    }
}

fn busy() {
    let file = std::fs::File::open("/run/ramet/generation").unwrap();
    let (anywhere, fd) = (std::ptr::null_mut(), file.as_raw_fd());
    let page = unsafe { libc::mmap(anywhere, 8, libc::PROT_READ, libc::MAP_SHARED, fd, 0) };
    let generation: &AtomicU64 = unsafe { &*page.cast() };
    let records = SOURCES.map(|(name, draw)| {
        let record: &Record = Box::leak(Box::new(Record {
            done: 0.into(),
            values: std::array::from_fn(|_| 0.into()),
        }));
        thread::spawn(move || draw_for_ever(record, generation, draw));
        (name, record)
    });
    for _ in stdin().lines() {
        for (name, record) in records {
            while record.done.load(SeqCst) != generation.load(SeqCst) + 1 {
                thread::sleep(Duration::from_millis(10));
            }
            for value in &record.values {
                println!("{name}\t{:016x}", value.load(SeqCst));
            }
        }
        println!("end");
    }
}

fn main() {
    if std::env::args().len() > 1 {
        busy()
    } else {
        idle()
    }
}
