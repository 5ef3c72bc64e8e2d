// A number as the sum of two floats: 48 bits of precision, and the range of a float. The methods are those of
// Dekker (1971). A product is written with fma, so that no compiler can fuse it into a later sum.

// A vector, since copying a struct out of a buffer of bytes crashes Mesa 22's compiler.
typedef float2 pair;
#define high s0
#define low s1
#define CALLED __attribute__((noinline))

pair pair_of(float high, float low) { return (pair)(high, low); }
pair pair_from(float x) { return pair_of(x, 0.0f); }

// For |small| <= |large|. `plain` is the result in single precision, which alone is right for an infinity.
pair pair_settled(float large, float small, float plain) {
  const float high = large + small;
  return isfinite(high) ? pair_of(high, small - (high - large)) : pair_from(plain);
}

pair exact_sum(float a, float b) {
  const float sum = a + b, part = sum - a;
  return pair_of(sum, (a - (sum - part)) + (b - part));
}

pair pair_add(pair a, pair b) {
  const pair high = exact_sum(a.high, b.high), low = exact_sum(a.low, b.low);
  const float carry = high.low + low.high, sum = high.high + carry;
  return pair_settled(sum, (carry - (sum - high.high)) + low.low, high.high);
}

// Running sums that keep what each addition rounds away. `pair_total` makes a proper pair of one.
pair pair_compensated(pair total, float term) {
  const float sum = total.high + term;
  return pair_of(sum, total.low + (term - (sum - total.high)));
}

pair pair_joined(pair a, pair b) {
  const pair sum = exact_sum(a.high, b.high);
  return pair_of(sum.high, sum.low + (a.low + b.low));
}

pair pair_total(pair x) { return isfinite(x.high) ? exact_sum(x.high, x.low) : pair_from(x.high); }
pair pair_neg(pair x) { return pair_of(-x.high, -x.low); }
pair pair_sub(pair a, pair b) { return pair_add(a, pair_neg(b)); }
pair pair_plus(pair a, float b) { return pair_add(a, pair_from(b)); }
pair pair_scaled(pair x, int power) { return pair_settled(ldexp(x.high, power), ldexp(x.low, power), ldexp(x.high, power)); }

pair pair_mul(pair a, pair b) {
  const float product = fma(a.high, b.high, 0.0f);
  return pair_settled(product, fma(a.low, b.high, fma(a.high, b.low, fma(a.high, b.high, -product))), product);
}

// A device's quotient may be off by 2.5 ulp, and its root by 3. Each is refined first, so that 6 / 3 is exactly 2.
pair pair_div(pair a, pair b) {
  const float rough = a.high / b.high, inverse = 1.0f / b.high;
  const float quotient = fma(fma(-rough, b.high, a.high), inverse, rough);
  return pair_settled(quotient, fma(-quotient, b.low, fma(-quotient, b.high, a.high) + a.low) * inverse, rough);
}

pair pair_sqrt(pair x) {
  const float rough = sqrt(x.high), slope = 0.5f / rough;
  const float root = fma(fma(-rough, rough, x.high), slope, rough);
  return pair_settled(root, (fma(-root, root, x.high) + x.low) * slope, rough);
}

int pair_lt(pair a, pair b) { return (a.high < b.high) | ((a.high == b.high) & (a.low < b.low)); }
int pair_le(pair a, pair b) { return (a.high < b.high) | ((a.high == b.high) & (a.low <= b.low)); }
int pair_eq(pair a, pair b) { return (a.high == b.high) & (a.low == b.low); }
pair pair_fabs(pair x) { return signbit(x.high) ? pair_neg(x) : x; }
pair pair_signed(pair magnitude, pair like) { return signbit(like.high) ? pair_neg(magnitude) : magnitude; }

pair pair_floor(pair x) {
  const float whole = floor(x.high);
  return whole == x.high ? pair_settled(whole, floor(x.low), whole) : pair_from(whole);
}

pair pair_ceil(pair x) { return pair_neg(pair_floor(pair_neg(x))); }
pair pair_trunc(pair x) { return pair_signed(pair_floor(pair_fabs(x)), x); }
pair pair_to_real(long n) { return exact_sum((float)(n & ~0xFFFFFFL), (float)(int)(n & 0xFFFFFF)); }

long pair_truncate(pair x) {
  const pair whole = pair_trunc(x);
  return add_sat(convert_long_sat(whole.high), convert_long_sat(whole.low));
}

// The bits of IEEE binary64, which random numbers are made from. Digits beyond the 48th are cut off.
pair pair_from_bits(long bits) {
  const int power = (int)((bits >> 52) & 0x7FF) - 1023;
  const long digits = bits & 0xFFFFFFFFFFFFFL;
  const pair unit = exact_sum(1.0f + (int)(digits >> 29) * 0x1p-23f, (int)((digits >> 5) & 0xFFFFFF) * 0x1p-47f);
  const pair size = power == 1024 && digits ? pair_from(NAN) : pair_scaled(unit, clamp(power, -200, 200));
  return bits < 0 ? pair_neg(size) : size;
}

long pair_to_bits(pair x) {
  const long sign = signbit(x.high) ? LONG_MIN : 0;
  if (x.high == 0 || !isfinite(x.high)) return sign | (isnan(x.high) ? 0xFFFL << 51 : x.high == 0 ? 0 : 0x7FFL << 52);
  const pair size = pair_fabs(x);
  const int power = ilogb(size.high) - (size.low < 0 && ldexp(size.high, -ilogb(size.high)) == 1.0f);
  return sign | (((long)(power + 1022) << 52) + pair_truncate(pair_scaled(size, 52 - power)));
}

#define ONE pair_from(1.0f)
#define LOG_TWO pair_of(0x1.62e43p-1f, -0x1.05c61p-29f)
#define HALF_PI pair_of(0x1.921fb6p0f, -0x1.777a5cp-25f)

// For |x| <= 0.35. The later terms are small enough for a float.
pair small_expm1(pair x) {
  float tail = 0.0f;
  for (int k = 13; k > 7; k--) tail = (tail + 1.0f) * x.high / k;
  pair sum = pair_settled(1.0f, tail, 1.0f);
  float coefficient = 1.0f;
  for (int k = 7; k > 1; k--) sum = pair_plus(pair_mul(sum, x), coefficient *= k);
  return pair_div(pair_mul(sum, x), pair_from(coefficient));
}

CALLED pair pair_exp(pair x) {
  if (!(fabs(x.high) < 100.0f)) return pair_from(exp(x.high));
  const float power = rint(x.high * 0x1.715476p0f);
  return pair_scaled(pair_plus(small_expm1(pair_sub(x, pair_mul(pair_from(power), LOG_TWO))), 1.0f), (int)power);
}

CALLED pair pair_expm1(pair x) { return fabs(x.high) < 0.35f ? small_expm1(x) : pair_plus(pair_exp(x), -1.0f); }

// For -0.3 <= x <= 0.42: one step of Newton's method from the float's answer.
pair small_log1p(pair x) {
  const float guess = log1p(x.high);
  const pair excess = small_expm1(pair_from(guess));
  return pair_settled(guess, pair_sub(x, excess).high / (1.0f + excess.high), guess);
}

CALLED pair pair_log(pair x) {
  if (!(x.high >= FLT_MIN && x.high <= 0x1p127f)) return pair_from(log(x.high));
  const int power = ilogb(x.high * 0x1.6a09e6p0f);
  return pair_add(pair_mul(pair_from(power), LOG_TWO), small_log1p(pair_plus(pair_scaled(x, -power), -1.0f)));
}

CALLED pair pair_log1p(pair x) { return fabs(x.high) < 0.29f ? small_log1p(x) : pair_log(pair_plus(x, 1.0f)); }

CALLED pair pair_pow(pair base, pair exponent) {
  const float plain = pow(base.high, exponent.high);
  if (!isnormal(plain) || !isnormal(base.high) || !isfinite(exponent.high)) return pair_from(plain);
  return pair_signed(pair_exp(pair_mul(exponent, pair_log(pair_fabs(base)))), pair_from(plain));
}

pair pair_cbrt(pair x) { return pair_signed(pair_pow(pair_fabs(x), pair_div(ONE, pair_from(3.0f))), x); }
pair pair_fmod(pair a, pair b) { return isinf(b.high) && isfinite(a.high) ? a : pair_sub(a, pair_mul(pair_trunc(pair_div(a, b)), b)); }

CALLED pair pair_hypot(pair a, pair b) {
  const float plain = hypot(a.high, b.high);
  if (!isnormal(plain)) return pair_from(plain);
  const int power = ilogb(plain);
  const pair x = pair_scaled(a, -power), y = pair_scaled(b, -power);
  return pair_scaled(pair_sqrt(pair_add(pair_mul(x, x), pair_mul(y, y))), power);
}

// The sine of x plus some quarter turns.
CALLED pair turned_sine(pair x, int quarters) {
  const float turns = rint(x.high * 0x1.45f306p-1f);
  const pair rest = pair_sub(x, pair_mul(pair_from(turns), HALF_PI)), square = pair_mul(rest, rest);
  quarters += (int)fmod(turns, 4.0f);
  pair sum = ONE;
  for (int k = 17 - (quarters & 1); k > 1; k -= 2) sum = pair_sub(ONE, pair_div(pair_mul(sum, square), pair_from(k * (k - 1))));
  if (!(quarters & 1)) sum = pair_mul(sum, rest);
  return quarters & 2 ? pair_neg(sum) : sum;
}

pair pair_sin(pair x) { return turned_sine(x, 0); }
pair pair_cos(pair x) { return turned_sine(x, 1); }
pair pair_tan(pair x) { return pair_div(pair_sin(x), pair_cos(x)); }

CALLED pair pair_atan2(pair y, pair x) {
  const float guess = atan2(y.high, x.high), length = hypot(y.high, x.high);
  const pair miss = pair_sub(pair_mul(y, pair_cos(pair_from(guess))), pair_mul(x, pair_sin(pair_from(guess))));
  return pair_settled(guess, miss.high / length, guess);
}

pair complement(pair x) { return pair_sqrt(pair_mul(pair_sub(ONE, x), pair_add(ONE, x))); }
pair pair_atan(pair x) { return isinf(x.high) ? pair_signed(HALF_PI, x) : pair_atan2(x, ONE); }
pair pair_asin(pair x) { return pair_atan2(x, complement(x)); }
pair pair_acos(pair x) { return pair_atan2(complement(x), x); }
pair pair_sinh(pair x) { return pair_scaled(pair_sub(pair_expm1(x), pair_expm1(pair_neg(x))), -1); }
pair pair_cosh(pair x) { return pair_scaled(pair_add(pair_exp(x), pair_exp(pair_neg(x))), -1); }
pair pair_atanh(pair x) { return pair_scaled(pair_sub(pair_log1p(x), pair_log1p(pair_neg(x))), -1); }

pair pair_asinh(pair x) {
  const pair size = pair_fabs(x), share = pair_div(size, pair_plus(pair_hypot(size, ONE), 1.0f));
  return isinf(x.high) ? x : pair_signed(pair_log1p(pair_mul(size, pair_plus(share, 1.0f))), x);
}

pair pair_acosh(pair x) {
  const pair excess = pair_sub(x, ONE);
  return pair_log1p(pair_add(excess, pair_mul(pair_sqrt(excess), pair_sqrt(pair_add(x, ONE)))));
}

#undef ONE
