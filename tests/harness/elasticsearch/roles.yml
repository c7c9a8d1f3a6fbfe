# Each role has a user of the same name.

# What the manual asks for.
forwarder:
  cluster: [manage_index_templates]
  indices:
    - names: ["*"]
      privileges: [create_doc, auto_configure, view_index_metadata]
reads_templates:
  cluster: [monitor]
  indices:
    - names: ["*"]
      privileges: [create_doc, auto_configure, view_index_metadata]
reads_mappings:
  indices:
    - names: ["*"]
      privileges: [create_doc, auto_configure, view_index_metadata]
reads_nothing:
  indices:
    - names: ["*"]
      privileges: [create_doc, auto_configure]
creates_no_index:
  indices:
    - names: ["*"]
      privileges: [create_doc]
sees_but_creates_no_index:
  indices:
    - names: ["*"]
      privileges: [create_doc, view_index_metadata]
writes_nothing:
  indices:
    - names: ["*"]
      privileges: [read]
