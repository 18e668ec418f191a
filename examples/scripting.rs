//! gk as an application's scripting language, with a struct that is known only at run time:
//! `cargo run --example scripting`.

use gk::{Data, Descriptor, Engine};

fn main() -> Result<(), gk::Error> {
    let engine = Engine::builder().files(false).memory_limit(64 << 20).build()?;

    let sale = Descriptor::from_numpy("Sale", "[('units', '<i4'), ('price', '<f4')]")?;
    engine.register_descriptor(&sale)?;
    let sales = [sale.value((3, 2.5))?, sale.value(Data::named([("price", 4), ("units", 10)]))?];
    engine.set("sales", &engine.array(&sales)?)?;
    engine.register_function("tax_rate", |country: String| match &country[..] {
        "NO" => Ok(0.25f32),
        _ => Err(format!("no rate is known for {country}")),
    })?;

    engine.eval::<()>("let net = sum(map(sales, |sale| sale.units as f32 * sale.price));")?;
    println!("net {}", engine.get::<f32>("net")?);
    for country in ["NO", "XX"] {
        engine.set("country", country)?;
        match engine.eval::<f32>("net * tax_rate(country)") {
            Ok(tax) => println!("tax in {country}: {tax}"),
            Err(error) => println!("{error}"),
        }
    }
    Ok(())
}
