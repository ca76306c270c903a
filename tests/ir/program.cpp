// Ordinary C++, for what clang makes of it: virtual tables, templates, exceptions, atomics.
struct Shape {
  virtual float area() const = 0;
  float scale = 1.5f;
};
struct Square : Shape {
  float side;
  explicit Square(float side) : side(side) {}
  float area() const override { return side * side * scale; }
};

template <typename T, int N> struct Row {
  T items[N];
  T sum() const {
    T total{};
    for (const T &item : items) total += item;
    return total;
  }
};

struct Flags {
  unsigned low : 3, high : 9;
  union { float real; char bytes[3]; };
};
typedef float Quad __attribute__((ext_vector_type(4)));
const char *names[] = {"één", "two\n"};
int counter;
Shape *pick(Shape *);

float use(Row<short, 40> row, Flags flags, Quad quad, int choice) {
  Square square(row.sum() + flags.high);
  __atomic_fetch_add(&counter, choice, __ATOMIC_ACQ_REL);
  switch (choice) {
  case 0: return (quad.wzyx * quad).y;
  case 7: return names[flags.low][0];
  }
#ifdef __cpp_exceptions
  try {
    return pick(&square)->area();
  } catch (int code) {
    throw code + 1.0;
  }
#else
  return pick(&square)->area();
#endif
}
