---
# A throwaway VM with one whole card, for those who use KubeVirt itself. `gpufleet vm create` needs none of this, and
# gives a VM a disk that lasts. Switch a card to vfio first, and put its resource name in `deviceName`:
#
#   sudo gpufleet node gpu-mode vfio --gpu 0000:61:00.0
#   kubectl get kubevirt -n kubevirt kubevirt -o jsonpath='{..pciHostDevices[*].resourceName}'
#   kubectl apply -f examples/gpu-vm.yaml
#   virtctl ssh ubuntu@vm/gpu-vm
#
# Its disk is a container image, which is too small for a driver, and loses what is written when the VM stops.
apiVersion: kubevirt.io/v1
kind: VirtualMachine
metadata:
  name: gpu-vm
spec:
  runStrategy: Always
  template:
    spec:
      # A VM with a card cannot migrate. With this a drain shuts it down, where LiveMigrate would block the drain.
      evictionStrategy: None
      terminationGracePeriodSeconds: 60
      domain:
        cpu:
          cores: 4
          model: host-passthrough
        memory:
          guest: 8Gi
        # The memory windows of large cards do not fit under a BIOS.
        firmware:
          bootloader:
            efi:
              secureBoot: false
        devices:
          gpus:
            - name: gpu
              deviceName: vm.gpufleet.io/10de-2684
          disks:
            - name: root
              disk: {bus: virtio}
            - name: cloud-init
              disk: {bus: virtio}
          interfaces:
            - name: default
              masquerade: {}
      networks:
        - name: default
          pod: {}
      volumes:
        - name: root
          containerDisk:
            image: quay.io/containerdisks/ubuntu:24.04
        - name: cloud-init
          cloudInitNoCloud:
            userData: |
              #cloud-config
              ssh_authorized_keys:
                - ssh-ed25519 REPLACE-WITH-YOUR-PUBLIC-KEY
