package kube

import (
	"bufio"
	"bytes"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
)

func TestAListIsReadAsTheServerWritesItAndNeverInPart(t *testing.T) {
	list := &corev1.PodList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}, ListMeta: metav1.ListMeta{ResourceVersion: "7"}}
	for i, name := range []string{"a", "b", "c"} {
		bulk := map[string]string{"bulk": strings.Repeat("x", 3000*i)}
		list.Items = append(list.Items, corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: bulk}})
	}
	body, err := runtime.Encode(protobuf.NewSerializer(nil, nil), list)
	if err != nil {
		t.Fatal(err)
	}
	read := func(body []byte) (string, error) {
		var names []string
		version, err := readList(bufio.NewReader(bytes.NewReader(body)), func() runtime.Object { return &corev1.Pod{} },
			func(pod runtime.Object) { names = append(names, keyOf(pod)) })
		return fmt.Sprint(names, version), err
	}
	const want = "[a b c]7"
	if got, err := read(body); got != want || err != nil {
		t.Fatalf("got %s, %v", got, err)
	}
	for size := range body {
		if got, err := read(body[:size]); got != want && err == nil {
			t.Fatalf("its first %d bytes pass for the list %s", size, got)
		}
	}
}
