"""Named barriers, cluster barriers, mbarriers and cluster launch control."""
