# Name the image that "make push" published, then: kubectl apply -k deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - weave-net.yaml
images:
  - name: weave-cni.internal/weave-kube
    newName: weave-cni.internal/weave-kube
    newTag: local
