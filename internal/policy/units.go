package policy

import (
	"errors"
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"time"
)

// Size is a number of bytes.
type Size int64

// The binary units.
const (
	KiB Size = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

// ParseSize reads 512MiB, 1.5 GiB, 512m and 1Gi as binary, 512MB as decimal,
// and a bare number as bytes. Letter case doesn't matter.
func ParseSize(s string) (Size, error) {
	number, rest := cutNumber(strings.TrimSpace(s))
	unit := sizeUnit(strings.ToLower(strings.TrimSpace(rest)))
	n, exact, err := scale(number, int64(unit))
	if errors.Is(err, errTooLarge) {
		return 0, fmt.Errorf("%s is too large", quote(s))
	}
	if err != nil || unit == 0 || unit == 1 && !exact {
		return 0, fix(fmt.Errorf("%s is not a size", quote(s)), "Write a number and a unit, such as 512MiB or 1.5GiB.")
	}
	return Size(n), nil
}

// sizeUnit returns 0 for what is no unit.
func sizeUnit(name string) Size {
	if name == "" || name == "b" || name == "bytes" {
		return 1
	}
	power := strings.IndexByte("kmgt", name[0])
	if power < 0 {
		return 0
	}
	switch name[1:] {
	case "", "i", "ib":
		return KiB << (10 * power)
	case "b":
		return [...]Size{1e3, 1e6, 1e9, 1e12}[power]
	}
	return 0
}

// String is exact, so that it reads back as the same size: it takes the
// largest unit in which two decimals are enough.
func (s Size) String() string {
	for _, u := range [...]struct {
		size Size
		name string
	}{{TiB, "TiB"}, {1e12, "TB"}, {GiB, "GiB"}, {1e9, "GB"}, {MiB, "MiB"}, {1e6, "MB"}, {KiB, "KiB"}, {1e3, "kB"}} {
		if rest := s % u.size * 100; s >= u.size && rest%u.size == 0 {
			return decimal(int64(s/u.size), int64(rest/u.size), 2) + " " + u.name
		}
	}
	return strconv.FormatInt(int64(s), 10) + " B"
}

// MarshalText writes the size as a policy file would.
func (s Size) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// Duration is a length of time.
type Duration time.Duration

const day = 24 * time.Hour

// ParseDuration reads 90s, 5m, 1h30m, 2d, "5 min" or a bare number of seconds.
func ParseDuration(s string) (Duration, error) {
	rest := strings.ToLower(strings.TrimSpace(s))
	if number, after := cutNumber(rest); number != "" && after == "" {
		rest += "s"
	}
	var total int64
	for {
		number, after := cutNumber(rest)
		after = strings.TrimSpace(after)
		rest = strings.TrimLeft(after, "abcdefghijklmnopqrstuvwxyz")
		unit := timeUnit(after[:len(after)-len(rest)])
		n, _, err := scale(number, int64(unit))
		if total += n; total < 0 || errors.Is(err, errTooLarge) {
			return 0, fmt.Errorf("%s is too long", quote(s))
		}
		if err != nil || unit == 0 {
			return 0, fix(fmt.Errorf("%s is not a length of time", quote(s)), "Write it like 90s, 5m or 1h30m, or as a number of seconds.")
		}
		if rest = strings.TrimSpace(rest); rest == "" {
			return Duration(total), nil
		}
	}
}

// timeUnit returns 0 for what is no unit.
func timeUnit(name string) time.Duration {
	switch name {
	case "ms":
		return time.Millisecond
	case "s", "sec", "secs", "second", "seconds":
		return time.Second
	case "m", "min", "mins", "minute", "minutes":
		return time.Minute
	case "h", "hr", "hrs", "hour", "hours":
		return time.Hour
	case "d", "day", "days":
		return day
	}
	return 0
}

// String leaves out trailing zero units: 5m, not 5m0s.
func (d Duration) String() string {
	s := time.Duration(d).String()
	for _, zero := range [...]string{"m0s", "h0m"} {
		if strings.HasSuffix(s, zero) {
			s = s[:len(s)-2]
		}
	}
	return s
}

// MarshalText writes the duration as a policy file would.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// USD is money in billionths of a dollar: exact, and fine enough for the
// price of one token of a language model.
type USD int64

// Dollar is one dollar.
const Dollar USD = 1e9

const maxUSD = 5e9 * Dollar

// ParseUSD reads a sum of dollars.
func ParseUSD(s string) (USD, error) {
	n, exact, err := scale(strings.TrimPrefix(s, "$"), int64(Dollar))
	switch {
	case errors.Is(err, errTooLarge) || USD(n) > maxUSD:
		return 0, fmt.Errorf("%s is above the maximum of %s", quote(s), maxUSD)
	case err != nil:
		return 0, fix(fmt.Errorf("%s is not a sum of dollars", quote(s)), "Write a number from 0 up with no commas, such as 2000 or 0.05.")
	case !exact:
		return 0, fix(fmt.Errorf("%s has more than nine decimals", quote(s)), "Round it: berm counts money exactly.")
	}
	return USD(n), nil
}

// UnmarshalJSON reads what MarshalJSON wrote.
func (u *USD) UnmarshalJSON(text []byte) (err error) {
	*u, err = ParseUSD(string(text))
	return err
}

func (u USD) number() string { return decimal(int64(u/Dollar), int64(u%Dollar), 9) }

// String gives $40, $0.50 or $0.002.
func (u USD) String() string {
	if u%Dollar != 0 && u%(Dollar/10) == 0 {
		return "$" + u.number() + "0"
	}
	return "$" + u.number()
}

// MarshalJSON writes a number of dollars.
func (u USD) MarshalJSON() ([]byte, error) { return []byte(u.number()), nil }

// parseCount reads a whole number from 1 to most.
func parseCount(s string, most int) (int, error) {
	n, exact, err := scale(strings.TrimSpace(s), 1)
	if err != nil || !exact || n < 1 || n > int64(most) {
		return 0, fmt.Errorf("%s is not a whole number from 1 to %d", quote(s), most)
	}
	return int(n), nil
}

const digits = "0123456789"

var (
	errNotNumber = errors.New("not a number")
	errTooLarge  = errors.New("too large")
)

// cutNumber splits s after a decimal number with no sign. The exponent, which
// JSON writers use for small prices, has at most two digits, so that no input
// makes scale work hard.
func cutNumber(s string) (number, rest string) {
	rest = strings.TrimLeft(s, digits+"._")
	if len(rest) < len(s) && len(rest) > 1 && (rest[0] == 'e' || rest[0] == 'E') {
		exponent := strings.TrimLeft(rest[1:], "+-")
		after := strings.TrimLeft(exponent, digits)
		if n := len(exponent) - len(after); n == 1 || n == 2 {
			rest = after
		}
	}
	return s[:len(s)-len(rest)], rest
}

// scale multiplies a decimal number by unit, with no floating point, and
// rounds down.
func scale(number string, unit int64) (n int64, exact bool, err error) {
	if _, rest := cutNumber(number); rest != "" || len(number) > 64 {
		return 0, false, errNotNumber
	}
	r, ok := new(big.Rat).SetString(strings.ReplaceAll(number, "_", ""))
	if !ok {
		return 0, false, errNotNumber
	}
	r.Mul(r, big.NewRat(unit, 1))
	whole := new(big.Int).Quo(r.Num(), r.Denom())
	if !whole.IsInt64() {
		return 0, false, errTooLarge
	}
	return whole.Int64(), r.IsInt(), nil
}

func decimal(whole, fraction int64, places int) string {
	if fraction == 0 {
		return strconv.FormatInt(whole, 10)
	}
	return strings.TrimRight(fmt.Sprintf("%d.%0*d", whole, places, fraction), "0")
}

// UnmarshalJSON reads a size as a policy file has it: some text, or a number of bytes.
func (s *Size) UnmarshalJSON(text []byte) (err error) {
	*s, err = ParseSize(strings.Trim(string(text), `"`))
	return err
}

// UnmarshalJSON reads a time as a policy file has it: some text, or a number of seconds.
func (d *Duration) UnmarshalJSON(text []byte) (err error) {
	*d, err = ParseDuration(strings.Trim(string(text), `"`))
	return err
}
