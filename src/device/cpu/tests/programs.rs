//! Random control flow. `GK_TEST_PROGRAMS` asks for more programs than the few that run by default.

use super::random::{SLOTS, Writer};
use super::{Call, Data, devices, lowered};

fn compare_programs(thread_counts: &[usize]) {
    let programs = std::env::var("GK_TEST_PROGRAMS").map_or(60, |count| count.parse().unwrap());
    let (devices, mut compared) = (devices(), 0);
    for seed in 0..programs {
        let mut random = fastrand::Rng::with_seed(!seed);
        let (threads, rows, width) =
            (*random.choice(thread_counts).unwrap(), 3, random.choice([5, 32, 45, 70]).unwrap());
        let source = Writer::new(seed, threads).kernel(rows);
        // The uniformity check refuses some.
        let Ok(raw) = lowered(&source) else { continue };
        let (n, counts) = if threads == 0 {
            (rows * width, vec![rows as u64, width as u64])
        } else {
            (rows * threads, vec![rows as u64])
        };
        let x = Data::new(8, (0..n).map(|_| random.u64(..) % 40));
        let call = Call { raw, views: vec![x, Data::zeros(8, SLOTS * n), Data::zeros(8, 4)], counts };
        let wanted = call.on_debug().unwrap_or_else(|error| panic!("{error}\n{source}"));
        for device in &devices {
            let found = call.on(device).unwrap_or_else(|error| panic!("{error}\n{source}"));
            let agrees = wanted.iter().zip(&found).all(|(wanted, found)| wanted.words == found.words);
            assert!(agrees, "program {seed} differs in {:?} lanes, with n = {n}:\n{source}", device.target.lanes);
        }
        compared += 1;
    }
    assert!(compared > programs * 3 / 4, "only {compared} programs were accepted");
}

#[test]
fn flat_kernels_agree_with_debug() {
    compare_programs(&[0]);
}

#[test]
fn block_kernels_agree_with_debug() {
    compare_programs(&[1, 3, 16, 37, 48, 64, 96]);
}

#[test]
fn an_arm_that_reads_variables_stays_ahead_of_one_that_breaks() {
    let source = "kernel k(out: &mut [i64; n]) for i in 0..n {
        let mut total = i;
        for round in 0..n {
            if round <= i {
                if round % 5 != 3 { total = total * 3 + round; continue; }
                out[i] += (round + 3) & 24;
                break;
            }
        }
        out[i] += total;
    }";
    let call = Call::new(source, vec![Data::zeros(8, 20)], &[20]);
    let wanted = call.on_debug().unwrap().remove(0).words;
    devices().iter().for_each(|device| assert_eq!(call.on(device).unwrap()[0].words, wanted));
}
