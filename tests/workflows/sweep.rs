use serde_json::Value;

use crate::examples;

/// The mean squared error of a polynomial against the curve, at the points that the workflow holds out.
fn loss(model: &Value) -> f64 {
    let weights: Vec<f64> = serde_json::from_value(model["weights"].clone()).unwrap();
    let error = |x: f64| weights.iter().rev().fold(0.0, |sum, weight| sum * x + weight) - (3.0 * x + 1.0).sin();
    (-19..20).step_by(2).map(|i| error(f64::from(i) / 20.0).powi(2)).sum::<f64>() / 20.0
}

#[test]
#[ignore = "needs Python and R"]
fn picks_the_best_model_in_spite_of_a_failed_one() {
    let project = examples();
    project.flow("run sweep.flow").fails().says("fit[0.85").says("diverged");

    let read = |path: &str| serde_json::from_str::<Value>(&project.read(path)).unwrap();
    let models: Vec<Value> = project.bash("ls results/models/*.json").stdout.lines().map(read).collect();
    assert_eq!(models.len(), 8);
    let best = models.iter().min_by(|a, b| loss(a).total_cmp(&loss(b))).unwrap();
    assert_eq!(&read("results/best.json"), best);
    assert!(loss(best) < 0.05);
    assert!(project.read("results/losses.pdf").starts_with("%PDF"));

    project.flow("run sweep.flow --rates 0.01 --degrees 1").succeeds();
    assert_eq!(project.read("results/best.json"), project.read("results/models/rate0.01-degree1.json"));
}
