package plugin

import (
	"bytes"
	"encoding/json"
	"iter"
	"net/netip"
	"strconv"
	"strings"
)

// The little JSON that a call needs, without reflection, whose first use in a
// process is costly. Validation and every escape are left to encoding/json.

// elements yields the items of a valid JSON list, or the keys and values, in turn, of an object.
func elements(text []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		depth, start, inString := 0, 1, false
		for i := 1; i < len(text); i++ {
			switch c := text[i]; {
			case inString && c == '\\':
				i++
			case c == '"':
				inString = !inString
			case inString:
			case c == '{' || c == '[':
				depth++
			case depth > 0 && (c == '}' || c == ']'):
				depth--
			case depth == 0 && (c == ',' || c == ':' || c == '}' || c == ']'):
				if element := bytes.TrimSpace(text[start:i]); len(element) > 0 && !yield(element) {
					return
				}
				start = i + 1
			}
		}
	}
}

func needsEscapes(text string) bool {
	return strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' || r == '"' || r == '\\' })
}

// unquote decodes a valid JSON string.
func unquote(quoted []byte) string {
	if text := string(quoted[1 : len(quoted)-1]); !needsEscapes(text) {
		return text
	}
	var text string
	_ = json.Unmarshal(quoted, &text)
	return text
}

// A jsonWriter builds a document. It leaves out members whose value is empty.
type jsonWriter struct{ text []byte }

func (w *jsonWriter) separate() {
	if n := len(w.text); n > 0 && !strings.ContainsRune("{[:,", rune(w.text[n-1])) {
		w.text = append(w.text, ',')
	}
}

func (w *jsonWriter) key(key string) {
	if w.separate(); key != "" {
		w.quote(key)
		w.text = append(w.text, ':')
	}
}

func (w *jsonWriter) quote(text string) {
	if !needsEscapes(text) {
		w.text = append(append(append(w.text, '"'), text...), '"')
	} else if quoted, err := json.Marshal(text); err == nil { // a string always can be
		w.text = append(w.text, quoted...)
	}
}

func (w *jsonWriter) string(key, value string) {
	if value != "" {
		w.key(key)
		w.quote(value)
	}
}

func (w *jsonWriter) addr(key string, addr netip.Addr) {
	if addr.IsValid() {
		w.string(key, addr.String())
	}
}

func (w *jsonWriter) number(key string, value int) {
	if value != 0 {
		w.key(key)
		w.text = strconv.AppendInt(w.text, int64(value), 10)
	}
}

func (w *jsonWriter) object(key string, members func()) {
	w.key(key)
	w.text = append(w.text, '{')
	members()
	w.text = append(w.text, '}')
}

func writeList[T any](w *jsonWriter, key string, items []T, write func(T)) {
	if len(items) == 0 {
		return
	}
	w.key(key)
	w.text = append(w.text, '[')
	for _, item := range items {
		w.separate()
		write(item)
	}
	w.text = append(w.text, ']')
}

func writeObjects[T any](w *jsonWriter, key string, items []T, members func(T)) {
	writeList(w, key, items, func(item T) { w.object("", func() { members(item) }) })
}
