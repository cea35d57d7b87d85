apiVersion: gpufleet.io/v1
kind: User
metadata:
  name: ann
  namespace: gpufleet-system
spec:
  created: '2026-12-31T13:15:45Z'
  createdBy: admin:root
  id: ae02eb5443eb1982f0cb879c17baca8f
  keys: {}
  role: owner
---
apiVersion: gpufleet.io/v1
kind: RegistrationToken
metadata:
  name: bf22a363ea
  namespace: gpufleet-system
spec:
  closed: false
  created: '2026-12-31T13:15:45Z'
  createdBy: admin:root
  description: ''
  expires: '2027-01-01T13:15:45Z'
  grant: {}
  machineKeyHash: sha256:cedf8ccd558d21dff601f48b74d29005f50ebc49933e268ab57deb0f39ff6813
  node: gpu-1
  owner: ann
  ownerId: ae02eb5443eb1982f0cb879c17baca8f
  revoked: false
  secretHash: sha256:35fbf0bb883736a32148ca9f72c33a0ccb6f7c49d6ebb586b499c1fa6f59e106
---
apiVersion: gpufleet.io/v1
kind: NodeRegistration
metadata:
  name: gpu-1
spec:
  created: '2026-12-31T13:15:45Z'
  hostKey: ''
  joinExpires: ''
  joinStarted: ''
  joinToken: ''
  lent: true
  machineKeyHash: sha256:cedf8ccd558d21dff601f48b74d29005f50ebc49933e268ab57deb0f39ff6813
  owner: ann
  ownerId: ae02eb5443eb1982f0cb879c17baca8f
  remoteAdmin: false
  removing: false
  tunnelKey: ''
  tunnelPort: 22000
  variables: {}
---
apiVersion: gpufleet.io/v1
kind: RegistrationToken
metadata:
  name: 3d4bcf580a
  namespace: gpufleet-system
spec:
  closed: true
  created: '2026-12-31T13:15:45Z'
  createdBy: admin:root
  description: ''
  expires: '2027-01-01T13:15:45Z'
  grant: {}
  machineKeyHash: sha256:1524ca4c13c77ba047f71e607f2568db0b9d075e06d59018907181cc11562861
  node: gpu-2
  owner: ann
  ownerId: ae02eb5443eb1982f0cb879c17baca8f
  revoked: false
  secretHash: sha256:6b2ad623012bb63d1807d9a9b6aeb3194924021ba2057f46e662c2fe05edf6f3
---
apiVersion: gpufleet.io/v1
kind: NameReservation
metadata:
  name: gpu-2
spec:
  created: '2026-12-31T13:15:45Z'
  expires: '2028-01-01T13:15:45Z'
  owner: ann
  ownerId: ae02eb5443eb1982f0cb879c17baca8f
