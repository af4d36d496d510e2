macro_rules! tables {
    ($($name:ident),*) => {$(
        pub mod $name {
            include!(concat!(env!("OUT_DIR"), "/", stringify!($name), ".rs"));
        }
    )*};
}
include!(concat!(env!("OUT_DIR"), "/modules.rs"));
