//! What a site has and allows.

#[derive(Clone, Debug, Default)]
pub struct Site {}
