//! Feeds libFuzzer's inputs to the parser that `FLOW_FUZZ` names. `fuzz/run` starts it, in a scratch folder.

#![no_main]

mod files;
mod replies;

use std::sync::LazyLock;

static TARGET: LazyLock<String> = LazyLock::new(|| std::env::var("FLOW_FUZZ").expect("FLOW_FUZZ names a target"));

libfuzzer_sys::fuzz_target!(|input: &[u8]| match TARGET.as_str() {
    "workflow" => files::workflow(input),
    "config" => files::config(input),
    "quantity" => files::quantity(input),
    "sheet" => files::sheet(input),
    "xlsx" => files::xlsx(input),
    scheduler => replies::ask(scheduler, input),
});
