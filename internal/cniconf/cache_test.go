package cniconf

import (
	"encoding/base64"
	"errors"
	"os"
	"testing"
)

func TestACachedRequestHasOnlyThePluginsOwnCapabilities(t *testing.T) {
	const list = `{"name": "net", "cniVersion": "1.0.0",
		"plugins": [{"type": "portmap", "capabilities": {"portMappings": true, "mac": false}}]}`
	entry := `{"networkName": "net", "containerId": "c", "config": "` + base64.StdEncoding.EncodeToString([]byte(list)) + `",
		"capabilityArgs": {"portMappings": [1], "mac": "m", "dns": {}}, "result": {"cniVersion": "1.1.0"}}`
	dir := t.TempDir()
	err := errors.Join(os.WriteFile(dir+"/whole", []byte(entry), 0o600), os.WriteFile(dir+"/half", []byte(entry[:50]), 0o600))
	if err != nil {
		t.Fatal(err)
	}
	all := LoadCache(dir)
	if len(all) != 1 || all[0].Plugin("bandwidth") != nil {
		t.Fatal(all)
	}
	const want = `{"capabilities":{"portMappings":true,"mac":false},"cniVersion":"1.1.0","name":"net",` +
		`"prevResult":{"cniVersion":"1.1.0"},"runtimeConfig":{"portMappings":[1]},"type":"portmap"}`
	if got := string(all[0].Request(all[0].Plugin("portmap"))); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
