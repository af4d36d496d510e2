macro_rules! tables {
    ($($name:ident),*) => {$(
        pub mod $name {
            include!(concat!(env!("OUT_DIR"), "/", stringify!($name), ".rs"));
        }
    )*};
}
tables!(layers, layers_alone, attention, attention_alone);
