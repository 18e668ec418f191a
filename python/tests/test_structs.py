import dataclasses
import pickle

import gk
import numpy as np
import pytest

MOVE = "kernel drift(p: &mut [Particle; n]) for i in 0..n { p[i].pos += [p[i].mass; 3]; } fn first(p: &[Particle]) -> Particle { p[0] }"
DTYPE = np.dtype([("pos", np.float32, 3), ("mass", np.float32)])


@gk.struct
class Particle:
    """It has a method and a default."""

    pos: "[f32; 3]"
    mass: np.float32 = 1

    def weight(self):
        return 10 * self.mass


@pytest.mark.parametrize(
    "fields", [DTYPE, {"pos": (np.float32, 3), "mass": "f32"}, {"pos": "[f32; 3]", "mass": "float32"}, None]
)
def test_every_way_to_a_struct_gives_one_type(fields):
    module = gk.compile(MOVE, types=[Particle if fields is None else gk.struct(fields, name="Particle")])
    assert module.Particle.dtype == Particle.dtype == DTYPE
    particles = np.zeros(4, DTYPE)
    particles[0] = Particle((1, 2, 3), 0.5)
    module.drift(particles[::2])
    first = module.first(particles)
    assert (first.pos, first.mass) == ([1.5, 2.5, 3.5], 0.5)
    assert isinstance(first, Particle) and isinstance(first, module.Particle) and first == Particle(particles[0])


def test_values():
    Ray = gk.struct({"origin": {"x": float, "y": float}, "carrier": Particle, "id": np.uint8}, name="Ray")
    ray = Ray((1, 2), {"pos": np.zeros(3), "mass": 0.1}, id=7)
    assert ray == Ray({"id": 7, "carrier": Particle([0, 0, 0], 0.1), "origin": {"y": 2, "x": 1}})
    assert (ray.origin.y, ray.carrier.mass, Particle(pos=(0, 0, 0)).weight()) == (2, np.float32(0.1), 10)
    assert pickle.loads(pickle.dumps(ray)) == ray != ray._replace(id=8)
    assert Ray.dtype.itemsize == 40 and repr(ray.origin) == "Ray_origin(x=1.0, y=2.0)"
    for change, words in [({"id": 256}, "Ray.id"), ({"origin": (1,)}, "`y` is missing"), ({"di": 1}, "no field `di`")]:
        with pytest.raises(gk.Error, match=words):
            ray._replace(**change)


def test_a_struct_argument_may_be_anything_with_its_fields():
    @dataclasses.dataclass
    class Plain:
        mass: float
        pos: list

    module = gk.compile("fn moment(p: Particle) -> f32 { p.mass * p.pos.x }", types=[Particle])
    row = np.array([((2, 0, 0), 3)], DTYPE)[0]
    for given in [Particle((2, 0, 0), 3), ((2, 0, 0), 3), {"mass": 3, "pos": [2, 0, 0]}, Plain(3, [2, 0, 0]), row]:
        assert module.moment(given) == 6
    with pytest.raises(gk.Error, match="`p` of `moment`.*`mass`"):
        module.moment({"pos": [2, 0, 0]})


@pytest.mark.parametrize(
    ("dtype", "field"),
    [
        ([("pos", "f8", 3), ("mass", "f4")], "pos"),
        ([("pos", "f4", 3), ("mass", "f8")], "mass"),
        ([("mass", "f4"), ("pos", "f4", 3)], "pos"),
        ([("pos", "f4", 3)], "mass"),
        ([("pos", "f4", 3), ("mass", ">f4")], "mass"),
        ([("pos", "f4", 3), ("mass", "f4"), ("id", "u1")], "id"),
        ({"names": ["pos", "mass"], "formats": [("f4", 3), "f4"], "offsets": [0, 16]}, "mass"),
    ],
)
def test_another_layout_names_the_first_field_that_differs(dtype, field):
    with pytest.raises(gk.Error, match=f"`p` of `drift`.*`{field}`"):
        gk.compile(MOVE, types=[Particle]).drift(np.zeros(2, dtype))


@pytest.mark.parametrize("fields", [{}, {"for": "f32"}, {"a": "f33"}, {"a": object}, np.dtype("u1,f4"), 5, np.float32])
def test_what_is_no_struct(fields):
    with pytest.raises(gk.Error):
        gk.struct(fields)


def test_enums_and_bundles():
    module = gk.compile("""
        enum Shape { Dot, Ball(f32), Box { width: f32, height: f32 } }
        struct Body { shape: Shape, lit: bool }
        struct Layer { weights: Array<f64>, bias: f64 }
        fn grown(shape: Shape) -> Shape { match shape { Shape::Dot => Shape::Ball(1.0), Shape::Ball(r) => Shape::Box { width: r, height: 2.0 }, _ => Shape::Dot } }
        fn bodies() -> Array<Body> { full(2, Body(Shape::Ball(3.0), true)) }
        fn last(all: &[Body]) -> Body { all[1] }
        fn shifted(layers: Vec<Layer>) -> Layer { Layer(layers[0].weights + layers[1].bias, 0.0) }
    """)
    Shape = module.Shape
    assert [module.grown(shape) for shape in (Shape.Dot, Shape.Ball(3), Shape.Box(height=1, width=1))] == [
        Shape.Ball(1),
        Shape.Box(3, 2),
        Shape.Dot,
    ]
    assert isinstance(Shape.Dot, Shape) and not isinstance(Shape.Dot, Shape.Ball)
    assert module.last(np.array(module.bodies())) == module.Body(Shape.Ball(3), True)
    layer = module.shifted([module.Layer(np.ones(2), 0), {"weights": np.ones(2), "bias": 2}])
    assert isinstance(layer, module.Layer) and layer.weights.tolist() == [3, 3]


def test_an_option_in_a_struct_is_none_or_its_value():
    module = gk.compile("struct Reading { level: Option<i32> } fn same(r: Reading) -> Reading { r }")
    for level in None, 0, 7:
        assert module.same(module.same(module.Reading(level))).level == level


def test_types_with_equal_dtypes_stay_apart():
    module = gk.compile("enum Hue { Red, Green } enum Way { Up, Down } fn first<T>(a: &[T]) -> T { a[0] }")
    hues, ways = np.zeros(2, module.Hue.dtype), np.zeros(2, module.Way.dtype)
    assert (module.first(hues[1:]), module.first(ways)) == (module.Hue.Red, module.Way.Up)


def test_an_edited_module_leaves_the_older_ones_values_alone():
    old = gk.compile("enum Mode { A, B } fn get() -> Mode { Mode::B } fn number(m: Mode) -> i64 { m as i64 }")
    new = gk.compile("enum Mode { A, B, C }")
    assert old.number(old.get()) == 1 and isinstance(new.Mode.C, new.Mode)


def test_a_given_class_keeps_its_methods_and_defaults():
    module = gk.compile("fn same(p: Particle) -> Particle { p }", types=[Particle])
    assert module.same(module.Particle((1, 2, 3))).weight() == 10

    @dataclasses.dataclass(slots=True)
    class Slotted:
        x: np.float32 = 3

    assert gk.struct(Slotted)().x == 3


def test_a_write_that_could_not_come_back_is_an_error():
    module = gk.compile("""
        struct Layer { w: Array<f64>, age: f64 }
        fn train(layer: &mut Layer, by: f64) { layer.w[0] = 1.0; layer.age += by; }
        fn replace(a: &mut Array<f64>) { a = a + 1.0; }
    """)
    layer = {"w": np.zeros(1), "age": 0.0}
    module.train(layer, 0)
    assert layer["w"][0] == 1
    for call in lambda: module.train(layer, 1), lambda: module.replace(np.zeros(1)):
        with pytest.raises(gk.Error, match="return the new value"):
            call()


def test_odd_types_and_sizes_are_refused():
    for call in lambda: gk.struct({"a": "(f32, f32)"}), lambda: gk.shared(-1):
        with pytest.raises(gk.Error):
            call()
    with pytest.raises(BufferError, match="no type"):
        np.from_dlpack(gk.compile("struct Unit {} fn f() -> Array<Unit> { zeros(2) }").f())
