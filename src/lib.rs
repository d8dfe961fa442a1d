#![allow(dead_code)]
mod launch;
mod page;
mod purpose;
mod robots;
mod target;
#[cfg(test)]
mod testing;
mod text;

pub fn main() -> std::process::ExitCode {
    std::process::ExitCode::SUCCESS
}
