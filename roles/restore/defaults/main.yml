---
restore_src: ""
restore_allow_overwrite: false
