//! What the default seeds must cover, so that a change to the generator can't quietly lose any of it.

use super::files::other_file_system;

macro_rules! features {
    ($($name:ident),* $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Feature { $($name),* }

        const ALL: &[Feature] = &[$(Feature::$name),*];
    };
}

features! {
    // Of a task that ran again after an edit.
    Temp, FolderOutput, AbsoluteLink, RelativeLink, LinkToTemp, LinkToFolder, HardLink, Chain, FileService,
    FolderService, FanOutByGlob, FanOutByLines, ReadThroughFolderLink, ReadThroughFileLink, GatherByFolder, GatherByGlob,
    UndeclaredLiteralPath, UndeclaredBuiltPath, UndeclaredWildcard, UndeclaredWildcardAfterCd, UndeclaredListing,
    UndeclaredTemp, UndeclaredFanOut, UndeclaredLink, UndeclaredFolder,
    // Edits.
    ParamChanged, ParamInBranchChanged, ResourceChanged, ScriptChanged, SetupChanged, SourceChanged, RowAdded,
    RowDropped, RowsShuffled, OutputRemoved, EmptyFolderInSource, EmptyFolderOfOutputRemoved, OutputEdited,
    EditedAfterSnapshot, FileMoved, FolderMoved, ResultsMoved, Debugged, LargeTouched, LargeReplaced, LargeEdited,
    ExtraFileChanged, MatchChanged, MatchAdded, MatchRemoved, ToolChanged, VariableChanged, DeclarationsChanged,
    // What a run met with.
    ResultsBehindLink, ResultsOnOtherFileSystem, EditDefended, HalfOutput, HalfOutputOfDroppedRow, PartsGrew,
    PartsShrank, FolderGatherRefused, GlobGatherRefused, RefusedDuringRun, RanWithoutSource, SourceNeeded,
    SourceBroughtBack, LookedTooEarly, UndeclaredGatherRefused, IndexOfSourceRenewed, IndexOfOutputRenewed,
}

impl Feature {
    pub fn possible() -> impl Iterator<Item = Self> {
        ALL.iter().copied().filter(|it| *it != Self::ResultsOnOtherFileSystem || other_file_system().is_some())
    }
}
