package plugin

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"testing"

	"github.com/containernetworking/cni/pkg/types/create"
	cniversion "github.com/containernetworking/cni/pkg/version"
)

func decoded(t *testing.T, text []byte) (value any) {
	t.Helper()
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return value
}

func printed(t *testing.T, r result, cniVersion string) []byte {
	t.Helper()
	var stdout bytes.Buffer
	if err := (&call{stdout: &stdout}).print(r.inVersion(cniVersion)); err != nil {
		t.Fatal(err)
	}
	return stdout.Bytes()
}

func TestResultsAreEncodedAsTheLibraryDoes(t *testing.T) {
	if !slices.Equal(versions, cniversion.All.SupportedVersions()) || newestVersion != cniversion.Current() {
		t.Fatal("the library speaks", cniversion.All.SupportedVersions())
	}
	for _, text := range []string{
		`{"cniVersion": "1.1.0", "ips": [{"address": "fd00::2/64"}]}`,
		`{"cniVersion": "1.1.0",
		  "interfaces": [{"name": "br"}, {"name": "eth0", "mac": "02:00:00:00:00:01", "mtu": 1400,
		    "sandbox": "/a \"b\" \\ é", "socketPath": "/s", "pciID": "0:1"}],
		  "ips": [{"address": "10.0.0.2/24", "gateway": "10.0.0.1", "interface": 0}, {"address": "10.1.0.2/24"},
		    {"address": "fd00::2/64", "interface": 1}],
		  "routes": [{"dst": "::/0", "gw": "fd00::1"},
		    {"dst": "10.9.0.0/16", "mtu": 1, "advmss": 2, "priority": 3, "table": 4, "scope": 253}],
		  "dns": {"nameservers": ["10.0.0.53", "::53"], "domain": "d", "search": ["s"], "options": ["ndots:2"]}}`,
	} {
		doc, err := decode([]byte(text))
		theirs, theirErr := create.CreateFromBytes([]byte(text))
		if err != nil || theirErr != nil {
			t.Fatal(err, theirErr)
		}
		for _, version := range versions {
			converted, err := theirs.GetAsVersion(version)
			if err != nil {
				t.Fatal(err)
			}
			want, err := json.Marshal(converted)
			got := printed(t, parseResult(doc), version)
			if err != nil || !reflect.DeepEqual(decoded(t, got), decoded(t, want)) {
				t.Errorf("version %s gives\n%swant\n%s %v", version, got, want, err)
			}
		}
	}
}
