use std::collections::BTreeMap;
use std::fs;

use crate::examples;

#[test]
#[ignore = "needs Python"]
fn sums_100_000_rows_in_100_chunks_and_then_only_the_chunk_that_changed() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut rows: Vec<(String, u32)> =
        (0..100_000).map(|_| (format!("shop, no. {}", random.u32(..30)), random.u32(..1000))).collect();
    let project = examples();
    let run_and_check = |rows: &[(String, u32)]| {
        let lines: String = rows.iter().map(|(group, value)| format!("\"{group}\",{value}\n")).collect();
        project.write("sales.csv", format!("group,value\n{lines}"));
        let ran = project.flow("run split-apply-combine.flow --data sales.csv").succeeds();

        let mut totals: BTreeMap<&str, u32> = BTreeMap::new();
        for (group, value) in rows {
            *totals.entry(group).or_default() += value;
        }
        let lines: String = totals.iter().map(|(group, total)| format!("\"{group}\",{total}.0\n")).collect();
        assert_eq!(project.read("results/totals.csv"), format!("group,value\n{lines}"));
        ran
    };

    run_and_check(&rows).says("102 tasks ran");
    assert_eq!(fs::read_dir(project.path("results/parts")).unwrap().count(), 100);

    rows[54_321].1 += 1;
    run_and_check(&rows).says(" 3 tasks ran");

    // The sums of chunks that are gone are still on disk, and must not be counted.
    run_and_check(&rows[..1500]);
}
