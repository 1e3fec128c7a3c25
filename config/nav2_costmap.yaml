# Adds the camera to Nav2's two costmaps. Merge it into your Nav2 parameters; docs/nav2.md explains it.
local_costmap:
  local_costmap:
    ros__parameters:
      # Nav2's stock list with depth_layer added. Keep your own layers, and inflation last.
      plugins: [voxel_layer, depth_layer, inflation_layer]
      # A separate layer, so that neither the camera nor the lidar can clear what only the other sees.
      depth_layer:
        plugin: nav2_costmap_2d::VoxelLayer
        combination_method: 1  # The highest cost of all layers wins.
        footprint_clearing_enabled: true  # A wall that reads too near must not prevent turning away.
        # Voxels from -0.25 to 1.75 m. They must contain the camera, or it clears nothing. Nav2 allows at most 16.
        origin_z: -0.25
        z_resolution: 0.125
        z_voxels: 16
        min_obstacle_height: -0.25
        max_obstacle_height: 1.75
        observation_sources: depth_marks depth_clears
        depth_marks:
          topic: /depth/obstacles
          data_type: PointCloud2
          marking: true
          clearing: false
          min_obstacle_height: -0.25  # The node has already removed the floor.
          max_obstacle_height: 1.75  # Nav2's default of 0 discards every point.
          obstacle_max_range: 2.5
          # Seconds without a cloud, as with a covered lens, after which the controller computes no more commands.
          expected_update_rate: 1.0
        depth_clears:
          topic: /depth/clearing
          data_type: PointCloud2
          marking: false
          clearing: true
          # Nav2 drops a whole ray that ends outside these heights, even if it passes where a person stood.
          min_obstacle_height: -100.0
          max_obstacle_height: 100.0
          raytrace_max_range: 3.5

# The planner reads only this costmap. The layer is the same, but it never times out.
global_costmap:
  global_costmap:
    ros__parameters:
      plugins: [static_layer, obstacle_layer, depth_layer, inflation_layer]
      depth_layer:
        plugin: nav2_costmap_2d::VoxelLayer
        combination_method: 1
        footprint_clearing_enabled: true
        origin_z: -0.25
        z_resolution: 0.125
        z_voxels: 16
        min_obstacle_height: -0.25
        max_obstacle_height: 1.75
        observation_sources: depth_marks depth_clears
        depth_marks:
          topic: /depth/obstacles
          data_type: PointCloud2
          marking: true
          clearing: false
          min_obstacle_height: -0.25
          max_obstacle_height: 1.75
          obstacle_max_range: 2.5
        depth_clears:
          topic: /depth/clearing
          data_type: PointCloud2
          marking: false
          clearing: true
          min_obstacle_height: -100.0
          max_obstacle_height: 100.0
          raytrace_max_range: 3.5
