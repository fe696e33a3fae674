use crate::examples;

const SAMPLES: usize = 80;
const GENES: usize = 6;
const VARIANTS_PER_GENE: usize = 10;

fn row(start: &str, cells: impl IntoIterator<Item = impl ToString>) -> String {
    let cells: Vec<String> = cells.into_iter().map(|cell| cell.to_string()).collect();
    format!("{start}\t{}\n", cells.join("\t"))
}

/// The slope of `y` on `x`, and what the line leaves of `y`.
fn regress(y: &[f64], x: &[f64]) -> (f64, Vec<f64>) {
    let centred = |values: &[f64]| {
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        values.iter().map(|value| value - mean).collect::<Vec<f64>>()
    };
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let (x, y) = (centred(x), centred(y));
    let slope = dot(&x, &y) / dot(&x, &x);
    (slope, y.iter().zip(&x).map(|(y, x)| y - slope * x).collect())
}

#[test]
#[ignore = "needs plink2"]
fn finds_the_variant_planted_for_each_gene_with_the_slope_of_least_squares() {
    let mut random = fastrand::Rng::with_seed(1);
    let names: Vec<String> = (0..SAMPLES).map(|sample| format!("S{sample}")).collect();
    let ages: Vec<f64> = (0..SAMPLES).map(|_| f64::from(random.u8(20..80))).collect();
    let genotypes: Vec<Vec<f64>> = (0..GENES * VARIANTS_PER_GENE)
        .map(|_| (0..SAMPLES).map(|_| random.choice([0.0, 0.0, 0.0, 1.0, 1.0, 2.0]).unwrap()).collect())
        .collect();

    let mut vcf = row("##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT", &names);
    for (variant, copies) in genotypes.iter().enumerate() {
        let calls = copies.iter().map(|&copies| ["0/0", "0/1", "1/1"][copies as usize]);
        vcf += &row(&format!("22\t{}\tv{variant}\tA\tT\t.\t.\t.\tGT", variant + 1), calls);
    }
    let mut windows = String::from("#chr\tstart\tend\tID\n");
    let mut expression = row("#chr\tstart\tend\tID", &names);
    let mut expected = Vec::new();
    // The one gene more lies beyond every variant.
    for gene in 0..=GENES {
        let place = format!("chr22\t{}\t{}\tG{gene}", gene * VARIANTS_PER_GENE, (gene + 1) * VARIANTS_PER_GENE);
        let planted = gene * VARIANTS_PER_GENE + [0, VARIANTS_PER_GENE - 1, 4][gene % 3];
        let copies = &genotypes[planted % genotypes.len()];
        let levels: Vec<f64> = copies.iter().zip(&ages).map(|(n, age)| 5.0 * n + 0.1 * age + random.f64()).collect();
        windows += &format!("{place}\n");
        expression += &row(&place, &levels);
        let (slope, _) = regress(&regress(&levels, &ages).1, &regress(copies, &ages).1);
        expected.push((format!("G{gene}"), format!("v{planted}"), slope));
    }
    expected.pop();

    let project = examples();
    project.write("g.vcf", vcf).write("windows.bed", windows).write("expression.bed", expression);
    project.write("covariates.tsv", row("ID", &names) + &row("age", &ages));
    project.bash("plink2 --vcf g.vcf --double-id --make-bed --out g --memory 1024").succeeds();
    let inputs = "--bfile g --windows windows.bed --expression expression.bed --covariates covariates.tsv";
    project.flow(&format!("run association.flow {inputs}")).succeeds();

    let best = project.read("results/best.tsv");
    assert_eq!(best.lines().count(), 1 + GENES, "{best}");
    for (line, (gene, variant, slope)) in best.lines().skip(1).zip(&expected) {
        let cells: Vec<&str> = line.split('\t').collect();
        assert_eq!([cells[0], cells[3], cells[4]], [gene, variant, "T"]);
        assert!((cells[5].parse::<f64>().unwrap() - slope).abs() < 1e-4, "{line}: expected {slope}");
    }

    let plan = project.flow(&format!("plan association.flow {inputs} --executor slurm --force test --json")).json();
    let test = plan["steps"].as_array().unwrap().iter().find(|step| step["name"] == "test").unwrap();
    assert_eq!([&test["to_run"], &test["jobs"]], [GENES + 1, 1]);
}
