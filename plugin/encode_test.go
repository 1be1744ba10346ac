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

func TestResultsAreEncodedAsTheLibraryDoes(t *testing.T) {
	if !slices.Equal(versions, cniversion.All.SupportedVersions()) || newestVersion != cniversion.Current() {
		t.Fatal("the library speaks", cniversion.All.SupportedVersions())
	}
	for _, text := range []string{
		`{"cniVersion": "1.1.0", "ips": [{"address": "fd00::2/64"}]}`,
		`{"cniVersion": "1.1.0",
		  "interfaces": [{"name": "br"}, {"name": "eth0", "mac": "02:00:00:00:00:01", "mtu": 1400, "sandbox": "/a \"b\" \\ é", "socketPath": "/s", "pciID": "0:1"}],
		  "ips": [{"address": "10.0.0.2/24", "gateway": "10.0.0.1", "interface": 0}, {"address": "10.1.0.2/24"}, {"address": "fd00::2/64", "interface": 1}],
		  "routes": [{"dst": "::/0", "gw": "fd00::1"}, {"dst": "10.9.0.0/16", "mtu": 1, "advmss": 2, "priority": 3, "table": 4, "scope": 253}],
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
			if got := parseResult(doc).encode(version); err != nil || !reflect.DeepEqual(decoded(t, got), decoded(t, want)) {
				t.Errorf("version %s gives\n%swant\n%s %v", version, got, want, err)
			}
		}
	}
}

// rebuild decodes a document through elements alone.
func rebuild(t *testing.T, text []byte) any {
	switch text[0] {
	case '[':
		list := []any{}
		for element := range elements(text) {
			list = append(list, rebuild(t, element))
		}
		return list
	case '{':
		object := map[string]any{}
		for pair := range slices.Chunk(slices.Collect(elements(text)), 2) {
			object[unquote(pair[0])] = rebuild(t, pair[1])
		}
		return object
	case '"':
		var w jsonWriter
		w.quote(unquote(text))
		return decoded(t, w.text)
	}
	return decoded(t, text)
}

func FuzzJSONText(f *testing.F) {
	f.Add([]byte(sample))
	f.Add([]byte(`[[], {}, {"a\"": "\\", "": [{"}": ",:]"}, -1e3, null]}, "\u00e9\ud800"]`))
	f.Fuzz(func(t *testing.T, text []byte) {
		if json.Valid(text) && !reflect.DeepEqual(rebuild(t, bytes.TrimSpace(text)), decoded(t, text)) {
			t.Fatalf("%s is misread", text)
		}
	})
}
