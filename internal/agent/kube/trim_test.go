package kube

import (
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"sigs.k8s.io/randfill"

	"weave-cni/internal/api"
)

func TestATrimmedPodReducesToTheSame(t *testing.T) {
	scheme := runtime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		t.Fatal(err)
	}
	codec := protobuf.NewSerializer(scheme, scheme)
	for seed := range int64(200) {
		var pod corev1.Pod
		randfill.NewWithSeed(seed).NilChance(0).NumElements(1, 2).MaxDepth(12).Fill(&pod)
		pod.APIVersion, pod.Kind, pod.Status.PodIPs[0].IP = "v1", "Pod", "10.32.0.2"
		pod.Namespace, pod.Labels["name"], pod.Spec.Containers[0].Env[0].Name = api.Namespace, api.AppName, "WEAVE_PASSWORD"
		if seed%2 == 0 {
			pod.Spec.Containers[0].Command[0] = api.AgentPath
		}
		data, err := runtime.Encode(codec, &pod)
		if err != nil {
			t.Fatal(err)
		}
		whole, err := runtime.Decode(codec, data)
		if err != nil {
			t.Fatal(err)
		}
		trimmed, err := runtime.Decode(trimmingDecoder{codec}, data)
		if err != nil {
			t.Fatal(err)
		}
		got, want := trimmed.(*corev1.Pod), whole.(*corev1.Pod)
		if !reflect.DeepEqual(reducePod(got), reducePod(want)) || got.ResourceVersion != want.ResourceVersion || got.ManagedFields != nil {
			t.Fatalf("seed %d: got %+v, want %+v", seed, reducePod(got), reducePod(want))
		}
	}
}
