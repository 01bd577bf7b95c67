//! Compiles only if nothing that oplane depends on links `std`, which has a panic handler too.
#![no_std]

pub use oplane::Context;

#[panic_handler]
fn halt(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {
        core::hint::spin_loop();
    }
}
