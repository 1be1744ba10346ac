package usertext

import (
	"net/netip"
	"strings"
	"testing"
)

func TestPrintableReplacesControlCharactersAndTruncates(t *testing.T) {
	for text, want := range map[string]string{"a\x1b[J\n": "a?[J?", "café": "café", "abcdefg": "abcde...", "abcdé": "abcd?..."} {
		if got := Printable(text, 5); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestJSONErrorsAreLocated(t *testing.T) {
	for text, want := range map[string]string{"{\n  x}": "line 2, column 3: ", "\xff\xfe{\x00": "it is UTF-16"} {
		if err := LocateJSONError([]byte(text)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestJoinPutsTheSeparatorOnlyBetweenItems(t *testing.T) {
	addrs := []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Loopback()}
	for count, want := range []string{"", "0.0.0.0", "0.0.0.0,::1"} {
		if got := Join(addrs[:count], ","); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
