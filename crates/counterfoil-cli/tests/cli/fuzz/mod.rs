//! A seeded mutation fuzzer for the parsers that we wrote, under a cap on memory and time.
//!
//! `COUNTERFOIL_FUZZ_ROUNDS` makes it longer, and `COUNTERFOIL_FUZZ_SEED` different.

mod targets;
#[path = "../../../src/time.rs"]
mod time;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::time::{Duration, Instant};

use fastrand::Rng;

const CAPPED: &str = "COUNTERFOIL_FUZZ_IS_CAPPED";
const MAX_MEMORY_KIB: u64 = 256 << 10;
const MAX_INPUT_BYTES: usize = 1 << 18;
/// What tends to matter to a parser, with `|` between.
const TOKENS: &str = "\n|\n\n|\r\n| |\0|\"|\\|\\u|\\ud800|\\u0000|%|%00|%ff|+|-|=|:|,|.|[|]|{|}|{\"a\":|null|0|-1|1e999|\
                      9223372036854775807|18446744073709551615|4611686018427387903|9999|é|\u{2014} |\u{feff}|😀|Z|w";

/// A parser, with valid inputs for it.
struct Target {
    name: &'static str,
    samples: Vec<String>,
    check: Check,
}

/// Tells whether the input was accepted, and panics if it should not have been.
type Check = Box<dyn Fn(&[u8]) -> bool>;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

fn mutate(rng: &mut Rng, input: &mut Vec<u8>, samples: &[String]) {
    let start = rng.usize(..=input.len());
    let longest = [1, 1, 4, 64, 1024][rng.usize(..5)];
    let end = input.len().min(start + rng.usize(..=longest));
    let token = TOKENS.split('|').nth(rng.usize(..TOKENS.split('|').count())).unwrap().as_bytes();
    let new = match rng.u8(..8) {
        0 => Vec::new(),
        1 => input[start..end].iter().map(|byte| byte ^ (1 << rng.u8(..8))).collect(),
        2 => vec![rng.digit(10) as u8],
        3 => input[start..end].repeat(2),
        4 => token.repeat(1 << rng.u8(..13)),
        5 => {
            let other = samples[rng.usize(..samples.len())].as_bytes();
            other[rng.usize(..=other.len())..].iter().take(longest).copied().collect()
        }
        6 if rng.u8(..4) == 0 => return input.truncate(start),
        _ => token.to_vec(),
    };
    input.splice(start..end, new);
    input.truncate(MAX_INPUT_BYTES);
}

fn fuzz(Target { name, samples, check }: &Target, seed: u64, rounds: u64) {
    for sample in samples {
        assert!(check(sample.as_bytes()), "{name} refuses its sample {sample:?}");
    }
    let (mut rng, mut accepted) = (Rng::with_seed(seed), 0);
    for _ in 0..rounds {
        let mut input = samples[rng.usize(..samples.len())].clone().into_bytes();
        for _ in 0..[1, 1, 2, 5][rng.usize(..4)] {
            mutate(&mut rng, &mut input, samples);
        }
        let started = Instant::now();
        let Ok(is_accepted) = catch_unwind(AssertUnwindSafe(|| check(&input))) else {
            panic!("{name} fails on {}", input.escape_ascii());
        };
        let is_quick = started.elapsed() < Duration::from_secs(30);
        assert!(is_quick, "{name} is slow on {}", input.escape_ascii());
        accepted += u64::from(is_accepted);
    }
    println!("{name}: {accepted} of {rounds} accepted");
    assert!(0 < accepted && accepted < rounds, "the mutations of {name} test only one side");
}

#[test]
fn no_input_panics_hangs_or_verifies_as_something_else() {
    let rounds = setting("COUNTERFOIL_FUZZ_ROUNDS", 500);
    if std::env::var_os(CAPPED).is_some() {
        let seed = setting("COUNTERFOIL_FUZZ_SEED", 1);
        return targets::all().iter().for_each(|target| fuzz(target, seed, rounds));
    }
    // The test runs itself again, since a cap holds for a whole process.
    let caps = format!("ulimit -d {MAX_MEMORY_KIB} && ulimit -t {}", 60 + rounds / 20);
    let output = Command::new("sh")
        .args(["-c", &format!("{caps} && exec \"$@\""), "sh"])
        .arg(std::env::current_exe().unwrap())
        .args([
            "--exact",
            "--nocapture",
            "fuzz::no_input_panics_hangs_or_verifies_as_something_else",
        ])
        .env(CAPPED, "1")
        .output()
        .unwrap();
    let log = [output.stdout, output.stderr].concat();
    let log = String::from_utf8_lossy(&log);
    println!("{log}");
    assert!(output.status.success() && log.contains(" 1 passed"), "{}", output.status);
}
