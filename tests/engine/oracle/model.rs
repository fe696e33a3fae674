//! A random workflow, and which of its tasks depend on which.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::features::Feature;

const STEPS: usize = 5;
/// How many there are depends on the data, so the model has a task for each that there could be.
pub const MOST_PARTS: u32 = 3;

/// What a task makes of its inputs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Product {
    File,
    /// A file for each part, and an empty subfolder.
    Folder,
    /// A line for each part.
    List,
    AbsoluteLink,
    RelativeLink,
    HardLink,
    FileService,
    FolderService,
}

/// How a step spells the outputs of another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Column,
    FolderLink,
    FileLink,
    Folder,
    Glob,
    // The rest are only in the script.
    LiteralPath,
    /// It is put together in the shell, so the script's words don't show it.
    BuiltPath,
    Wildcard,
    WildcardAfterCd,
    Listing,
}

/// A source that only the script has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extra {
    File,
    /// Over a folder that gains and loses files.
    Wildcard,
    /// In `bin`.
    Tool,
    Variable,
}

pub const EXTRAS: [Extra; 4] = [Extra::File, Extra::Wildcard, Extra::Tool, Extra::Variable];

#[derive(Debug)]
pub struct Step {
    pub product: Product,
    pub is_per_sample: bool,
    /// It has a task for each part that the step before it makes.
    pub fans_out: bool,
    pub is_temp: bool,
    pub is_chain: bool,
    /// It forgets most of its input, so that a change often stops here.
    pub is_lossy: bool,
    pub uses_param: bool,
    /// Its param stands in a branch on a resource.
    pub branches: bool,
    pub uses_source_folder: bool,
    pub uses_large: bool,
    pub extras: Vec<Extra>,
    /// It has `input` lines even for what its script finds by itself.
    pub declares_all: bool,
    /// It keeps an index beside each file that it is given, and trusts one that is there.
    pub indexes: bool,
    pub version: u32,
    pub hours: u32,
    pub reads: Vec<(usize, Way)>,
}

pub struct Sample {
    pub id: u32,
    pub content: u32,
    pub is_archived: bool,
}

#[derive(Default)]
pub struct Model {
    pub steps: Vec<Step>,
    pub samples: Vec<Sample>,
    pub param: u32,
    /// What the config's `setup` exports. With 0 there is no `setup`.
    pub setup: u32,
    /// The names of those in the source folder.
    pub empty_folders: BTreeSet<u8>,
    /// The byte that tells versions of the large source apart.
    pub large: u8,
    /// For each of [`EXTRAS`], how often its content has changed.
    pub extra_versions: [u32; EXTRAS.len()],
    /// The names of the files that [`Extra::Wildcard`] matches.
    pub extra_files: BTreeSet<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Task {
    pub step: usize,
    pub sample: Option<u32>,
    pub part: Option<u32>,
}

impl Task {
    pub fn key(self) -> String {
        let sample = self.sample.map_or("all".into(), |id| id.to_string());
        self.part.map_or(sample.clone(), |part| format!("{sample}-p{part}"))
    }

    /// As its script notes it.
    pub fn name(self) -> String {
        format!("s{}/{}", self.step, self.key())
    }

    pub fn output(self) -> String {
        format!("out/{}", self.name())
    }
}

impl Way {
    pub fn is_declared(self) -> bool {
        matches!(self, Self::Column | Self::FolderLink | Self::FileLink | Self::Folder | Self::Glob)
    }

    /// Whether it takes whatever lies in the other step's folder.
    pub fn takes_folder(self) -> bool {
        matches!(self, Self::Folder | Self::Glob | Self::Wildcard | Self::WildcardAfterCd | Self::Listing)
    }
}

impl Step {
    pub fn is_symlink(&self) -> bool {
        matches!(self.product, Product::AbsoluteLink | Product::RelativeLink)
    }

    pub fn is_link(&self) -> bool {
        self.is_symlink() || self.product == Product::HardLink
    }

    pub fn is_service(&self) -> bool {
        matches!(self.product, Product::FileService | Product::FolderService)
    }

    /// Its outputs are there only while others need them.
    pub fn is_fleeting(&self) -> bool {
        self.is_temp || self.is_service()
    }

    /// Whether each task takes only its own sample's output of `earlier`.
    pub fn pairs_with(&self, earlier: &Step, way: Way) -> bool {
        self.is_per_sample && earlier.is_per_sample && !earlier.fans_out && !way.takes_folder()
    }
}

impl Sample {
    pub fn new(id: u32) -> Self {
        Self { id, content: 0, is_archived: false }
    }

    pub fn path(&self) -> String {
        format!("in/{}", self.id)
    }
}

impl Model {
    pub fn random(random: &mut Rng) -> Self {
        let samples = (1..=3).map(Sample::new).collect();
        let mut model = Self { samples, extra_files: [0].into(), ..Self::default() };
        for _ in 0..STEPS {
            let step = model.random_step(random);
            model.steps.push(step);
        }
        // Rare, since a debug build hashes slowly.
        if random.u8(..10) == 0 {
            model.steps.iter_mut().rfind(|step| !step.is_link()).unwrap().uses_large = true;
        }
        model
    }

    fn random_step(&self, random: &mut Rng) -> Step {
        use Product::*;
        let (index, before) = (self.steps.len(), self.steps.last());
        let has_parts = before.is_some_and(|it| matches!(it.product, Folder | List) && !it.fans_out);
        let fans_out = has_parts && random.u8(..3) > 0;
        let mut products = vec![File, File, File, Folder, Folder];
        if !fans_out && index + 1 < STEPS {
            products.extend([List, List, FileService, FolderService]);
            if before.is_none_or(|it| !it.is_service() && !it.fans_out) {
                products.extend([AbsoluteLink, RelativeLink].repeat(if before.is_some_and(|it| it.is_temp) {
                    2
                } else {
                    1
                }));
                products.extend([HardLink; 2].iter().filter(|_| index == 0 || !self.gives_folder(index - 1)));
            }
        }
        let mut step = Step {
            product: random.choice(products).unwrap(),
            is_per_sample: index == 0 || random.u8(..3) > 0,
            fans_out,
            is_temp: random.u8(..3) == 0,
            is_chain: random.u8(..6) == 0,
            is_lossy: random.u8(..4) == 0,
            uses_param: random.u8(..3) == 0,
            branches: random.bool(),
            uses_source_folder: random.u8(..5) == 0,
            uses_large: false,
            extras: EXTRAS.into_iter().filter(|_| random.u8(..5) == 0).collect(),
            declares_all: false,
            indexes: random.u8(..3) == 0,
            version: 0,
            hours: 1,
            reads: Vec::new(),
        };
        step.is_temp &= !step.is_service();
        // A link that outlasts its temporary target is the harder case, and would be rare.
        step.is_temp &= !(step.is_symlink() && before.is_some_and(|it| it.is_temp) && random.bool());
        step.is_chain &= !step.is_service() && !step.is_link();
        step.uses_param &= !step.is_link();
        step.uses_source_folder &= !step.is_link();
        step.indexes &= !step.is_link() && !step.is_service();
        if step.is_link() || step.is_service() {
            step.extras.clear();
        }
        if fans_out || step.is_link() {
            step.is_per_sample = before.is_none_or(|it| it.is_per_sample);
        }
        for (earlier, other) in self.steps.iter().enumerate() {
            let is_last = earlier + 1 == index;
            if !is_last && (step.is_link() || random.u8(..3) > 0) {
                continue;
            }
            let mut ways = vec![Way::Column, Way::Column];
            if !(other.is_service() || fans_out && is_last) {
                ways.extend([Way::FolderLink, Way::FileLink].iter().filter(|_| !other.fans_out));
                ways.extend([Way::Folder, Way::Glob].iter().filter(|_| !step.is_link()));
                if !step.is_link() && !step.is_service() && random.bool() {
                    let is_one_file = !other.fans_out && (step.is_per_sample || !other.is_per_sample);
                    ways = vec![Way::Wildcard, Way::WildcardAfterCd, Way::Listing];
                    ways.extend(is_one_file.then_some(Way::LiteralPath));
                    ways.extend((!other.fans_out).then_some(Way::BuiltPath));
                }
            }
            step.reads.push((earlier, random.choice(ways).unwrap()));
        }
        step
    }

    fn gives_folder(&self, step: usize) -> bool {
        let own = &self.steps[step];
        own.product == Product::Folder || own.is_symlink() && step > 0 && self.gives_folder(step - 1)
    }

    /// The value of [`Extra::Variable`].
    pub fn flavour(&self) -> String {
        self.extra_versions[Extra::Variable as usize].to_string()
    }

    pub fn is_read(&self, step: usize, way: Way) -> bool {
        self.steps.iter().any(|other| other.reads.contains(&(step, way)))
    }

    pub fn tasks_of(&self, step: usize) -> Vec<Task> {
        let own = &self.steps[step];
        let samples = if own.is_per_sample { self.samples.iter().map(|it| Some(it.id)).collect() } else { vec![None] };
        let parts = if own.fans_out { (0..MOST_PARTS).map(Some).collect() } else { vec![None] };
        samples.into_iter().flat_map(|sample| parts.iter().map(move |&part| Task { step, sample, part })).collect()
    }

    pub fn tasks(&self) -> Vec<Task> {
        self.tasks_where(|_| true)
    }

    pub fn tasks_where(&self, holds: impl Fn(&Step) -> bool) -> Vec<Task> {
        (0..self.steps.len()).filter(|step| holds(&self.steps[*step])).flat_map(|step| self.tasks_of(step)).collect()
    }

    /// The tasks that read the outputs of all samples.
    pub fn gathers(&self) -> Vec<Task> {
        let takes_all = |step: &Step, earlier: &Step, way| earlier.is_per_sample && !step.pairs_with(earlier, way);
        self.tasks_where(|step| step.reads.iter().any(|&(earlier, way)| takes_all(step, &self.steps[earlier], way)))
    }

    fn inputs_of(&self, task: Task) -> Vec<Task> {
        let step = &self.steps[task.step];
        let read = |&(earlier, way): &(usize, Way)| {
            let is_paired = step.pairs_with(&self.steps[earlier], way);
            self.tasks_of(earlier).into_iter().filter(move |other| !is_paired || other.sample == task.sample)
        };
        step.reads.iter().flat_map(read).collect()
    }

    /// What follows from the touched tasks, and the services and makers of temporary files that those need.
    pub fn may_run(&self, touched: &BTreeSet<Task>) -> BTreeSet<Task> {
        let mut reached = touched.clone();
        for task in self.tasks() {
            if self.inputs_of(task).iter().any(|input| reached.contains(input)) {
                reached.insert(task);
            }
        }
        for task in self.tasks().into_iter().rev() {
            if reached.contains(&task) {
                reached.extend(self.inputs_of(task).into_iter().filter(|input| self.steps[input.step].is_fleeting()));
            }
        }
        reached
    }

    fn has_archived_source(&self, task: Task) -> bool {
        task.step == 0 && self.samples.iter().any(|it| it.is_archived && Some(it.id) == task.sample)
    }

    /// Whether it reads a source that is gone, itself or through outputs that link to it.
    pub fn lacks_source(&self, task: Task) -> bool {
        self.has_archived_source(task) || self.inputs_of(task).into_iter().any(|input| self.dangles(input))
    }

    /// Whether it finds that out only by failing, since it has not declared the link to the source.
    pub fn lacks_source_unawares(&self, task: Task) -> bool {
        self.steps[task.step].reads.iter().any(|read| !read.1.is_declared()) && self.lacks_source(task)
    }

    pub fn dangles(&self, task: Task) -> bool {
        self.steps[task.step].is_symlink() && self.lacks_source(task)
    }

    pub fn features_of(&self, index: usize) -> Vec<Feature> {
        let (step, before) = (&self.steps[index], self.steps[..index].last());
        let reads = |way| step.reads.iter().any(|read| read.1 == way);
        let fans_out_of = |product| step.fans_out && before.is_some_and(|it| it.product == product);
        let finds = |way| reads(way) && !step.declares_all;
        let finds_in = |holds: fn(&Step) -> bool| {
            step.reads.iter().any(|&(earlier, way)| !way.is_declared() && finds(way) && holds(&self.steps[earlier]))
        };
        let features = [
            (Feature::Temp, step.is_temp),
            (Feature::Chain, step.is_chain),
            (Feature::FolderOutput, step.product == Product::Folder),
            (Feature::AbsoluteLink, step.product == Product::AbsoluteLink),
            (Feature::RelativeLink, step.product == Product::RelativeLink),
            (Feature::HardLink, step.product == Product::HardLink),
            (Feature::FileService, step.product == Product::FileService),
            (Feature::FolderService, step.product == Product::FolderService),
            (Feature::LinkToTemp, step.is_symlink() && !step.is_temp && before.is_some_and(|it| it.is_temp)),
            (Feature::LinkToFolder, step.is_symlink() && self.gives_folder(index)),
            (Feature::FanOutByGlob, fans_out_of(Product::Folder)),
            (Feature::FanOutByLines, fans_out_of(Product::List)),
            (Feature::ReadThroughFolderLink, reads(Way::FolderLink)),
            (Feature::ReadThroughFileLink, reads(Way::FileLink)),
            (Feature::GatherByFolder, reads(Way::Folder)),
            (Feature::GatherByGlob, reads(Way::Glob)),
            (Feature::UndeclaredLiteralPath, finds(Way::LiteralPath)),
            (Feature::UndeclaredBuiltPath, finds(Way::BuiltPath)),
            (Feature::UndeclaredWildcard, finds(Way::Wildcard)),
            (Feature::UndeclaredWildcardAfterCd, finds(Way::WildcardAfterCd)),
            (Feature::UndeclaredListing, finds(Way::Listing)),
            (Feature::UndeclaredTemp, finds_in(|it| it.is_temp)),
            (Feature::UndeclaredFanOut, finds_in(|it| it.fans_out)),
            (Feature::UndeclaredLink, finds_in(Step::is_symlink)),
            (Feature::UndeclaredFolder, finds_in(|it| it.product == Product::Folder)),
        ];
        features.into_iter().filter_map(|(feature, holds)| holds.then_some(feature)).collect()
    }
}
