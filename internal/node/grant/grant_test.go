package grant

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"

	"weave-cni/internal/node/settings"
	"weave-cni/ipam"
)

func fixture(t testing.TB) string {
	data, err := os.ReadFile("testdata/grant-v1")
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestVersion1StillOpens(t *testing.T) {
	g, err := parse(fixture(t))
	const want = "[{10.32.0.1/12 [10.32.0.0/26 10.40.3.64/26] [10.32.0.5] true invalid Prefix []} " +
		"{fd00:32::41/64 [fd00:32::40/122] [] false invalid Prefix []}]"
	if got := fmt.Sprint([]Share(g)); got != want || err != nil {
		t.Fatalf("got %s, %v", got, err)
	}
}

func TestACutOrNewerGrantIsRefused(t *testing.T) {
	whole := fixture(t)
	for length := range len(whole) {
		if g, err := parse(whole[:length]); err == nil {
			t.Fatalf("the first %d bytes read as %v", length, g)
		}
	}
	if _, err := parse(strings.Replace(whole, "grant 1", "grant 2", 1)); !errors.Is(err, settings.ErrNewer) {
		t.Fatalf("version 2 gives %v", err)
	}
	if _, err := parse(strings.Replace(whole, "10.40.3.64/26", "10.32.0.0/11", 1)); err == nil {
		t.Fatal("a block may be wider than its range")
	}
}

func TestWithinKeepsToBothBounds(t *testing.T) {
	g, _ := parse(fixture(t))
	for subnet, want := range map[string]string{
		"10.32.0.0/12":  "10.32.0.1-10.32.0.63,10.40.3.64-10.40.3.127",
		"10.40.3.96/28": "10.40.3.97-10.40.3.110",
		"10.41.0.0/16":  "",
	} {
		r, _ := ipam.NewRange(netip.MustParsePrefix(subnet))
		if got := g[0].Within(r).String(); got != want {
			t.Errorf("%s gives %q, want %q", subnet, got, want)
		}
	}
}

func FuzzGrant(f *testing.F) {
	f.Add(fixture(f))
	f.Add(withFixed)
	f.Fuzz(func(t *testing.T, text string) {
		g, err := parse(text)
		if err != nil {
			return
		}
		if again, err := parse(g.String()); err != nil || again.String() != g.String() {
			t.Fatalf("%q reads back as %v, %v", g.String(), again, err)
		}
	})
}
