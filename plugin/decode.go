package plugin

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/containernetworking/cni/pkg/types"

	"weave-cni/internal/usertext"
)

const (
	maxObjectKeys = 1024 // in one object
	byteOrderMark = "\ufeff"
)

// A field is one value of a JSON document, not yet decoded. Its methods return
// the zero value if the field is absent or invalid, and record the document's first
// error for [field.err]. So a parser checks for errors once, at its end, and is not
// affected by invalid keys that it does not read.
type field struct {
	key      string
	raw      json.RawMessage // valid JSON, so decoding it cannot fail
	firstErr *error
}

type object struct {
	field
	members []field // in the order of the document, each under its bare key
}

func decode(data []byte) (object, error) {
	data = bytes.TrimPrefix(data, []byte(byteOrderMark))
	if !json.Valid(data) {
		return object{}, errorf(types.ErrDecodingFailure, "the network configuration is not JSON: %w", usertext.LocateJSONError(data))
	}
	root := field{raw: bytes.TrimSpace(data), firstErr: new(error)}.object()
	return root, root.err()
}

func (f field) err() error { return *f.firstErr }

func (f field) present() bool { return len(f.raw) > 0 && string(f.raw) != "null" }

// isZero reports whether the field is absent, or is false, 0 or empty.
func (f field) isZero() bool {
	if !f.present() {
		return true
	}
	var value any
	err := json.Unmarshal(f.raw, &value) // fails for a huge number
	switch value := value.(type) {
	case string:
		return strings.TrimSpace(value) == ""
	case []any:
		return len(value) == 0
	case map[string]any:
		return len(value) == 0
	}
	return err == nil && (value == false || value == 0.0)
}

// invalid records that the value, though of the right type, cannot be used.
func (f field) invalid(format string, args ...any) {
	f.fail(types.ErrInvalidNetworkConfig, format, args...)
}

func (f field) fail(code uint, format string, args ...any) {
	if *f.firstErr != nil {
		return
	}
	const maxShown = 100
	key, value := cmp.Or(f.key, "the network configuration"), "(not set)"
	if len(f.raw) > 0 {
		value = usertext.Printable(strings.Join(strings.Fields(string(f.raw[:min(len(f.raw), 4*maxShown)])), " "), maxShown)
	}
	*f.firstErr = errorf(code, "%s %s: %w", key, value, fmt.Errorf(format, args...))
}

// hasType reports whether the field is present and begins with one of firstBytes. Any other type is an error.
func (f field) hasType(firstBytes, wanted string) bool {
	if f.present() && !strings.ContainsRune(firstBytes, rune(f.raw[0])) {
		f.fail(types.ErrDecodingFailure, "must be %s", wanted)
		return false
	}
	return f.present()
}

func (f field) object() object {
	o := object{field: f}
	if !f.hasType("{", "an object, in { }") {
		return o
	}
	// A map would lose the order of keys that differ only in letter case.
	decoder := json.NewDecoder(bytes.NewReader(f.raw))
	_, _ = decoder.Token() // the opening brace
	for decoder.More() {
		if len(o.members) == maxObjectKeys {
			f.invalid("has more than the limit of %d keys", maxObjectKeys)
			return object{field: f}
		}
		key, _ := decoder.Token()
		member := field{key: key.(string)}
		_ = decoder.Decode(&member.raw)
		o.members = append(o.members, member)
	}
	return o
}

// get ignores letter case and takes the last of a repeated key, as other plugins do.
func (o object) get(name string) field {
	f := field{key: strings.TrimPrefix(o.key+"."+name, "."), firstErr: o.firstErr}
	for _, member := range o.members {
		if strings.EqualFold(member.key, name) {
			f.raw = member.raw
		}
	}
	return f
}

func (f field) list(limit int) (items []field) {
	var elements []json.RawMessage
	if f.hasType("[", "a list, in [ ]") {
		_ = json.Unmarshal(f.raw, &elements)
	}
	if len(elements) > limit {
		f.invalid("has more than the limit of %d entries", limit)
		return nil
	}
	for i, element := range elements {
		items = append(items, field{f.key + "[" + strconv.Itoa(i) + "]", element, f.firstErr})
	}
	return items
}

func (f field) text() (text string) {
	if f.hasType(`"`, "a string, in quotes") {
		_ = json.Unmarshal(f.raw, &text)
	}
	return strings.TrimSpace(text)
}

func (f field) texts(limit int) (texts []string) {
	for _, item := range f.list(limit) {
		texts = append(texts, item.text())
	}
	return texts
}

func (f field) boolean(fallback bool) bool {
	if f.hasType("tf", "true or false, without quotes") {
		return f.raw[0] == 't'
	}
	return fallback
}

func (f field) integer(least, most int) int {
	if !f.hasType("-0123456789", "a number, without quotes") {
		return 0
	}
	number, err := strconv.ParseFloat(string(f.raw), 64)
	if err != nil || number < float64(least) || number > float64(most) || number != float64(int(number)) {
		f.invalid("must be a whole number from %d to %d", least, most)
		return 0
	}
	return int(number)
}

func (f field) addr() netip.Addr {
	text := f.text()
	addr, err := netip.ParseAddr(text)
	if text != "" && (err != nil || addr.Zone() != "") {
		f.invalid("must be an IP address, like 10.32.0.1")
		return netip.Addr{}
	}
	return addr.Unmap()
}

// prefix, unlike the other methods, records an error for an absent field.
func (f field) prefix() netip.Prefix {
	prefix, err := netip.ParsePrefix(f.text())
	if err != nil || prefix.Addr().Is4In6() {
		f.invalid("must be an address with a prefix length, like 10.32.0.0/12")
		return netip.Prefix{}
	}
	return prefix
}
