//! Textures and surfaces on the CPU device give what the CUDA programming guide's formulas do.

use recubin::{Addressing, Argument, ChannelKind, Cpu, Device, Image, Launch, Program, TexelFormat};
use recubin_kernels::Toolkit;

use crate::compiled::{Compiled, for_generations, translator};

for_generations! { images_give_the_answers: sm_50 = OLD 50, sm_80 = NEW 80, sm_120 = NEW 120 }

/// Each works on the words `a` to `d` in place.
const ACCESSES: [(&str, &str); 7] = [
    ("sample", "tex.2d.v4.f32.f32 {a, b, c, d}, [image, {a, b}]"),
    ("bound", "tex.2d.v4.f32.f32 {a, b, c, d}, [reference, {a, b}]"),
    ("fetch", "tex.1d.v4.s32.s32 {a, b, c, d}, [image, {a}]"),
    ("layer", "tex.a2d.v4.f32.f32 {a, b, c, d}, [image, {a, b, c, c}]"),
    ("gather", "tld4.r.2d.v4.f32.f32 {a, b, c, d}, [image, {a, b}]"),
    ("exchange", "suld.b.2d.b32.clamp {d}, [image, {a, b}]; sust.b.2d.b32.zero [image, {a, b}], {c}"),
    ("strict", "suld.b.2d.b32.trap {d}, [image, {a, b}]"),
];

fn module(sm: u32) -> String {
    let kernel = |(name, access): (&str, &str)| {
        format!(
            ".visible .entry {name}(.param .u64 words, .param .u64 object) {{ .reg .b32 a, b, c, d; .reg .b64 at, image;
            ld.param.u64 at, [words]; ld.param.u64 image, [object]; ld.global.v4.b32 {{a, b, c, d}}, [at];
            {access}; st.global.v4.b32 [at], {{a, b, c, d}}; ret; }}\n"
        )
    };
    let version = if sm > 90 { "8.8" } else { "7.8" };
    format!(".version {version}\n.target sm_{sm}\n.address_size 64\n.global .texref reference;\n")
        + &ACCESSES.map(kernel).concat()
}

struct Bench(Cpu, Program);

impl Bench {
    fn image(&mut self, bytes: &[u8], size: [u32; 3], (channels, width, kind): (u8, u8, ChannelKind)) -> Image {
        let address = self.0.allocate(bytes.len()).unwrap();
        self.0.write(address, bytes).unwrap();
        Image::new(address, size, TexelFormat { channels, bytes: width, kind })
    }

    fn run(&mut self, kernel: &str, image: Image, words: [u32; 4]) -> Result<[u32; 4], String> {
        let handle = self.0.create_image(image).map_err(|error| error.to_string())?;
        let (reference, _) = self.0.variable(self.1.module, "reference").unwrap();
        self.0.write(reference, &handle.to_le_bytes()).unwrap();
        let mut arguments = [Argument::Buffer(words.map(u32::to_le_bytes).concat()), handle.into()];
        self.1.launch(&mut self.0, kernel, Launch::linear(1, 1), &mut arguments).map_err(|error| error.to_string())?;
        Ok(std::array::from_fn(|index| u32::from_le_bytes(arguments[0].bytes().as_chunks().0[index])))
    }

    fn at(&mut self, kernel: &str, image: Image, x: f32, y: f32) -> [f32; 4] {
        self.run(kernel, image, [x, y, 0.0, 0.0].map(f32::to_bits)).unwrap().map(f32::from_bits)
    }
}

fn images_give_the_answers(toolkit: Toolkit, sm: u32) {
    let mut cpu = Cpu::default();
    let program = Program::translate(&mut cpu, &translator(), &Compiled::new(toolkit, &module(sm), sm).cubin).unwrap();
    let mut bench = Bench(cpu, program);
    // The texel at (x, y) of layer z is x + 10 y + 100 z.
    let texels: Vec<u8> =
        (0..16_u8).flat_map(|i| f32::from(i % 4 + i / 4 % 2 * 10 + i / 8 * 100).to_le_bytes()).collect();
    let plain = bench.image(&texels, [4, 2, 2], (1, 4, ChannelKind::Float));
    let scaled = |addressing| Image { is_normalized: true, addressing: [addressing; 3], ..plain };
    for (image, x, y, expected) in [
        (plain, 2.9, 1.0, 12.0),
        (plain, -3.0, 7.0, 10.0),
        (Image { is_linear: true, ..plain }, 1.75, 1.0, 6.25),
        (Image { is_linear: true, ..plain }, 0.5 + 1.0 / 3.0, 0.5, 85.0 / 256.0),
        (Image { is_linear: true, ..scaled(Addressing::Wrap) }, 0.0, 0.25, 1.5),
        (scaled(Addressing::Wrap), 1.3, -0.25, 11.0),
        (scaled(Addressing::Mirror), 1.3, -0.25, 2.0),
        (scaled(Addressing::Border), 1.3, 0.75, 0.0),
    ] {
        for kernel in ["sample", "bound"] {
            assert_eq!(bench.at(kernel, image, x, y)[0], expected, "{kernel} at {x}, {y} of {image:?}");
        }
    }
    assert_eq!(bench.at("gather", plain, 2.0, 1.0), [11.0, 12.0, 2.0, 1.0]);
    let in_layer = bench.run("layer", plain, [1, 3.5_f32.to_bits(), 0.5_f32.to_bits(), 0]).unwrap();
    assert_eq!(f32::from_bits(in_layer[0]), 103.0);

    let narrow = [1, 2, 3, 4, 0xff, 0x80, 51, 0];
    let signed = bench.image(&narrow, [2, 1, 1], (4, 1, ChannelKind::Signed));
    assert_eq!(bench.run("fetch", signed, [1, 0, 0, 0]).unwrap().map(u32::cast_signed), [-1, -128, 51, 0]);
    assert_eq!(bench.run("fetch", signed, [2, 0, 0, 0]), Ok([0; 4]));
    let fractions = bench.image(&narrow, [2, 1, 1], (4, 1, ChannelKind::Fraction));
    assert_eq!(bench.at("sample", fractions, 1.5, 0.0), [1.0, 128.0 / 255.0, 0.2, 0.0]);
    assert!(bench.run("sample", Image { is_linear: true, ..signed }, [0; 4]).unwrap_err().contains("filtered"));
    assert!(
        bench
            .run("fetch", Image::new(signed.address, [9, 1, 1], signed.format), [2; 4])
            .unwrap_err()
            .contains("out-of-bounds")
    );

    let mut exchange = |x, y, new| bench.run("exchange", plain, [x, y, new, 0]).unwrap()[3];
    assert_eq!([exchange(12, 1, 5), exchange(40, 1, 6), exchange(12, 1, 7)], [13.0_f32.to_bits(), 5, 5]);
    assert!(bench.run("strict", plain, [16, 0, 0, 0]).unwrap_err().contains("outside a surface"));
}
