use crate::common::Project;
use crate::examples;

/// The genome and the first reads of Debian's bowtie2-examples, and random reads that map nowhere.
fn with_reads() -> Project {
    let project = examples();
    let unpack = r#"
        examples=/usr/share/doc/bowtie2/examples
        cp $examples/reference/lambda_virus.fa.gz .
        for name in reads_1 reads_2 longreads; do gzip -dc $examples/reads/$name.fq.gz | sed -n 1,8000p > $name.fq; done
        mkdir by-hand
        gzip -dc lambda_virus.fa.gz > by-hand/genome.fa
        bwa index by-hand/genome.fa"#;
    project.bash(unpack).succeeds();
    let mut random = fastrand::Rng::with_seed(1);
    let read = |number| {
        let bases: String = (0..80).map(|_| random.choice(['A', 'C', 'G', 'T']).unwrap()).collect();
        format!("@{number}\n{bases}\n+\n{}\n", "I".repeat(80))
    };
    project.write("junk.fq", (0..200).map(read).collect::<String>());
    project
}

/// Aligns each `(sample, files)` and calls them together, with no flow in it.
fn call_by_hand(project: &Project, runs: &[(&str, &str)], options: &str) -> Vec<String> {
    let mut script = String::from("cd by-hand; rm -f *.bam\n");
    for (run, (sample, files)) in runs.iter().enumerate() {
        script +=
            &format!("bwa mem -R '@RG\\tID:{run}\\tSM:{sample}' genome.fa {files} | samtools sort -o {run}.bam\n");
    }
    script += &format!("bcftools mpileup {options} -f genome.fa *.bam | bcftools call -mv");
    let calls = records(&project.bash(&script).succeeds().stdout);
    assert!(calls.len() > 20);
    calls
}

/// The line of column names, and the calls.
fn records(vcf: &str) -> Vec<String> {
    vcf.lines().filter(|line| !line.starts_with("##")).map(Into::into).collect()
}

#[test]
#[ignore = "needs bwa, samtools, bcftools, bowtie2-examples and Python"]
fn each_patients_calls_are_those_of_the_commands_typed_by_hand() {
    let project = with_reads();
    project.write("samples.csv", "id,patient,fastq\na,p1,reads_1.fq\nb,p2,longreads.fq\nc,p1,reads_2.fq\n");
    project.flow("run variants.flow --genome lambda_virus.fa.gz").succeeds();

    let first = call_by_hand(&project, &[("p1", "../reads_1.fq"), ("p1", "../reads_2.fq")], "-q 20");
    let second = call_by_hand(&project, &[("p2", "../longreads.fq")], "-q 20");
    assert_eq!(records(&project.read("results/calls/p1.vcf")), first);
    assert_eq!(records(&project.read("results/calls/p2.vcf")), second);
    assert_eq!(project.read("results/summary.tsv"), format!("p1\t{}\np2\t{}\n", first.len() - 1, second.len() - 1));
}

#[test]
#[ignore = "needs bwa, samtools, bcftools, seqtk and bowtie2-examples"]
fn a_cohort_mixes_single_and_paired_reads_drops_what_fails_qc_and_trims_on_request() {
    let project = with_reads();
    project.write("samples.csv", "id,r1,r2\npaired,reads_1.fq,reads_2.fq\njunk,junk.fq,\nsingle,longreads.fq,\n");
    let runs = [("paired", "../reads_1.fq ../reads_2.fq"), ("single", "../longreads.fq")];

    project.flow("run cohort.flow --genome lambda_virus.fa.gz").succeeds();
    let untrimmed = call_by_hand(&project, &runs, "");
    assert_eq!(records(&project.read("results/cohort.vcf")), untrimmed);
    assert!(project.read("results/qc/mapping.tsv").contains("results/bam/junk.bam\t200\t0\n"));

    project.flow("resume --trim --min_mapped 0.5").succeeds();
    project.bash("for name in reads_1 reads_2 longreads; do seqtk trimfq $name.fq > by-hand/$name.fq; done").succeeds();
    let trimmed = call_by_hand(&project, &[("paired", "reads_1.fq reads_2.fq"), ("single", "longreads.fq")], "");
    assert_ne!(trimmed, untrimmed);
    assert_eq!(records(&project.read("results/cohort.vcf")), trimmed);
    assert!(!project.exists("results/trimmed/paired_1.fq"));
    project.flow("resume").succeeds().says("nothing ran");

    let none_passed = project.flow("resume --min_mapped 1.0").says("no sample passed QC");
    assert_ne!(none_passed.status, 0);
}
