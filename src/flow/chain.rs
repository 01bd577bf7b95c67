/// x
#[derive(Debug)]
pub struct Chain;
/// x
#[derive(Debug)]
pub struct Step;
