use std::collections::HashMap;

use snapbox::str;

use crate::common::{Project, Running};
use crate::snapshot::Shows;
use crate::{failed_pipeline, live_run};

const MARKUP: &str = "</script><img src=x onerror=alert(1)><!--";

fn trace(project: &Project, options: &str) -> Vec<HashMap<String, String>> {
    project.flow(&format!("report -o trace.csv {options}")).succeeds();
    csv::Reader::from_path(project.path("trace.csv")).unwrap().deserialize().map(Result::unwrap).collect()
}

fn with_markup_and_formulas() -> Project {
    let project = Project::new(
        r#"
        param note = ""
        step say:
            for words in lines("words.txt")
            bash: echo {{words}}; exit 1
        "#,
    );
    project.write("words.txt", format!("{MARKUP}\n=1+1\n @SUM(A1)\n"));
    project.flow(&format!("run w.flow --note '{MARKUP}'")).fails();
    project
}

#[test]
fn a_trace_has_a_line_for_each_attempt() {
    let project = failed_pipeline();
    let summed_up = |options: &str| {
        let line = |line: &HashMap<String, String>| format!("{} {} {}", line["run"], line["task"], line["state"]);
        let mut lines: Vec<String> = trace(&project, options).iter().map(line).collect();
        lines.sort();
        lines.join(", ")
    };
    let first = "1 align[a] done, 1 align[b] failed, 1 align[b] failed, 1 align[c] done, 1 index done";
    assert_eq!(summed_up(""), first);
    project.write("mended", "").flow("resume").succeeds();
    assert_eq!(summed_up(""), "1 align[a] done, 1 align[c] done, 1 index done, 2 align[b] done, 2 summary done");
    assert_eq!(summed_up("--run 1"), first);
    project.flow("resume").succeeds();
    assert_eq!(summed_up("--run 3"), "");
    assert!(project.read("trace.csv").starts_with(r#""task","step","state""#));
}

#[test]
fn names_and_logs_stay_text() {
    let project = with_markup_and_formulas();
    let mut messages: Vec<String> = trace(&project, "").iter().map(|line| line["message"].clone()).collect();
    messages.sort();
    assert_eq!(messages, ["'=1+1", "'@SUM(A1)", MARKUP]);
    project.flow("report").succeeds();
    let page = project.read("flow-report.html");
    assert!(!page.contains("<img") && !page.contains("<!--") && page.contains("onerror"));
}

#[test]
fn a_live_run_is_reported_as_far_as_it_has_come() {
    let (project, run) = live_run();
    assert_eq!(trace(&project, "")[0]["state"], "running");
    project.write("go", "");
    run.wait().succeeds();
}

#[test]
fn a_report_takes_the_place_of_no_other_kind_of_file() {
    let project = failed_pipeline();
    project.flow("report -o w.flow").refuses().shows(str![[r#"
--- stderr
error: the name w.flow doesn't say which format to write
 |
 = help: end it in .html or .csv or .md, or give --format


"#]]);
    project.flow("report -o nowhere/r.html").refuses().shows(str![[r#"
--- stderr
error: can't write nowhere/r.html: no such file or directory


"#]]);
}

/// What the page shows in a browser, after a script has acted on it.
fn shown(project: &Project, actions: &str) -> String {
    project.flow("report -o r.html").succeeds();
    let probe = format!("<script>{actions}; document.body.textContent = 'shown:' + document.body.innerText</script>");
    project.write("r.html", project.read("r.html").replace("</body>", &probe));
    let mut browser = project.program("chromium");
    browser.args([
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
        "--no-proxy-server",
    ]);
    browser.args(["--host-resolver-rules=MAP * ~NOTFOUND", "--enable-logging=stderr", "--user-data-dir=profile"]);
    browser.arg("--dump-dom").arg(format!("file://{}", project.path("r.html").display()));
    let page = Running::start(browser).wait().succeeds().never_says("CONSOLE").stdout;
    page.split_once("<body>shown:").unwrap().1.replace("&lt;", "<").replace("&gt;", ">")
}

#[test]
#[ignore = "needs chromium"]
fn the_page_shows_the_run_in_a_browser() {
    let project = failed_pipeline();
    let painted = "byId('timeline').getContext('2d').getImageData(0, 5, 999, 1).data.filter(Boolean).length";
    let page = shown(&project, &format!("if ({painted} < 99) throw 'the timeline is empty'"));
    let expected = ["3 of 5", "2/3 done, 1 failed", "sample b is bad", "Critical path", "index (", "--greeting\thello"];
    for words in expected.into_iter().chain(["5 of 5 attempts", "flow version"]) {
        assert!(page.contains(words), "no {words:?} in:\n{page}");
    }
    let page = shown(&project, "byId('search').value = 'ALIGN failed'; byId('search').oninput()");
    assert!(page.contains("2 of 5 attempts"), "{page}");
}

#[test]
#[ignore = "needs chromium"]
fn markup_is_shown_as_text_in_a_browser() {
    let page = shown(&with_markup_and_formulas(), "if (document.images.length) throw 'markup became an element'");
    assert!(page.contains(&format!("--note\t{MARKUP}")) && page.contains(&format!("\n{MARKUP}\n")), "{page}");
}
